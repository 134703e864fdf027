import pytest

from simulation.small import small_engine
from ullage.api.scaling import AutoscalingSpec
from ullage.simulation.gateway import Knowledge
from ullage.simulation.request import Request
from ullage.simulation.scaled import EPOCH, replay_scaled

SHORT, LONG = (100, 10), (100, 3000)


def replayed(requests, scaler=None, bounds=(1, 8), engine=None, declared=None, **options):
    spec = {"minReplicas": bounds[0], "maxReplicas": bounds[1], **(declared or {})}
    options = {"start_up_seconds": 20, "initial_replicas": 1, "gateways": 1, **options}
    return replay_scaled(
        requests, engine or small_engine(), AutoscalingSpec(**spec), scaler=scaler, **options
    )


class Scripted:
    """Asks for the given counts at the given seconds, and notes what it was shown."""

    def __init__(self, replicas_at):
        self.replicas_at, self.signals, self.traffic = replicas_at, {}, {}

    def __call__(self, current, signals, traffic):
        self.signals[traffic.seconds], self.traffic[traffic.seconds] = signals, traffic
        return self.replicas_at.get(traffic.seconds, current)


def trickle(seconds):
    return [Request(at + 0.5, *SHORT) for at in range(seconds)]


def test_a_loading_replica_costs_gpu_time_and_serves_only_after_its_start_up():
    scaled = replayed(trickle(60), Scripted({10: 3}), engine=small_engine(gpus=2), span_seconds=60)
    assert scaled.outcome.gpu_seconds == 2 * (60 + 2 * 50)
    counts = {each.seconds: (each.desired, each.ready) for each in scaled.timeline}
    assert [counts[at] for at in (9, 10, 29, 30)] == [(1, 1), (3, 1), (3, 1), (3, 3)]


def test_the_start_up_time_is_known_once_a_replica_was_seen_to_start():
    scaler = Scripted({10: 2})
    replayed(trickle(40), scaler)
    assert [scaler.signals[at].start_up_seconds for at in (1, 29, 30)] == [None, None, 20]


def test_a_loading_replica_goes_before_a_serving_one():
    scaled = replayed(trickle(40), Scripted({5: 2, 10: 1}), span_seconds=40)
    assert scaled.outcome.gpu_seconds == 40 + 5
    assert {each.ready for each in scaled.timeline} == {1}


def test_the_idle_replica_goes_before_the_busy_one():
    scaled = replayed([Request(1, *LONG)], Scripted({5: 1}), initial_replicas=2, span_seconds=100)
    assert scaled.outcome.gpu_seconds == 100 + 5


def test_a_removed_replica_finishes_its_stream_and_costs_until_then():
    requests = [Request(1, *LONG), Request(3, 100, 2000)]
    scaled = replayed(requests, Scripted({5: 1}), initial_replicas=2, span_seconds=100)
    first, second = scaled.outcome.served
    assert (first.request, second.request) == (requests[1], requests[0])
    assert scaled.outcome.gpu_seconds == pytest.approx(100 + first.finished_at)
    draining = [each.seconds for each in scaled.timeline if each.draining]
    assert draining == list(range(5, int(first.finished_at) + 1))


@pytest.mark.parametrize("span_seconds", [10, 500, None])
def test_gpu_time_covers_the_span_or_else_ends_with_the_last_answer(span_seconds):
    requests = [Request(1, *LONG)]
    outcome = replayed(
        requests, bounds=(2, 2), initial_replicas=2, span_seconds=span_seconds
    ).outcome
    assert outcome.gpu_seconds == 2 * (span_seconds or outcome.served[0].finished_at)


def test_the_bounds_hold_for_any_scaler():
    scaled = replayed(trickle(10), Scripted({2: 99, 4: 0}), bounds=(2, 5), initial_replicas=3)
    assert [each.desired for each in scaled.timeline[:5]] == [3, 3, 5, 5, 2]


def test_another_scaler_sees_the_gateways_queue_and_the_prompts_not_yet_read():
    scaler, exact = Scripted({}), Knowledge(prompt_error=0)
    requests = [Request(1.5, 3500, 400) for _ in range(3)] + [Request(60.5, *SHORT)]
    scaled = replayed(requests, scaler, knowledge=exact)
    assert scaler.traffic[3][1:] == (3, 2, 7000)
    assert scaler.traffic[60][1:] == (0, 0, 0)
    assert scaled.timeline[3].queued_requests == 2


@pytest.mark.parametrize("gateways", [0, 1, 2])
def test_the_production_policy_adds_replicas_under_overload_and_says_so(gateways):
    requests = [Request(1 + n / 5, 1000, 200) for n in range(200)]
    scaled = replayed(requests, gateways=gateways)
    desired = {each.seconds: each.desired for each in scaled.timeline}
    assert max(desired.values()) > 1
    changes = [(at, count) for at, count in desired.items() if count != desired.get(at - 1, 1)]
    assert changes == [((d.time - EPOCH).total_seconds(), d.to_replicas) for d in scaled.decisions]


def test_a_sleeping_model_costs_nothing_and_answers_each_request_that_wakes_it():
    requests = [Request(at, *SHORT) for at in (1, 5000.5, 10_000.5)]
    scaled = replayed(
        requests,
        bounds=(0, 4),
        declared={"idleTimeout": "1m", "scaleDownDelay": "30s"},
        start_up_seconds=100,
        wake_seconds=600,
    )
    waits = [each.first_token_at - each.request.arrival_seconds for each in scaled.outcome.served]
    assert waits == pytest.approx([0, 101, 101], abs=1)
    assert 2 * (60 + 100) < scaled.outcome.gpu_seconds < 1000


def test_a_month_of_silence_takes_few_ticks_and_readings_and_delays_nobody():
    month_seconds = 30 * 86_400
    scaled = replayed([Request(1, *SHORT), Request(month_seconds, *SHORT)])
    first, last = scaled.outcome.served
    assert last.finished_at - month_seconds == pytest.approx(first.finished_at - 1)
    assert scaled.outcome.gpu_seconds == last.finished_at
    assert len(scaled.timeline) < 200
