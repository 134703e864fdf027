"""The policy on simulated engines behind real admission, where arithmetic engines will not do."""

import random
from dataclasses import replace

from ullage.api.scaling import AutoscalingSpec
from ullage.simulation import scaled
from ullage.simulation.engine_spec import CacheCost, SimulatedEngineSpec, StepCost
from ullage.simulation.request import Request

# It seats about 12 requests of 800 and 150 tokens, and serves 1.5 of them a second.
ENGINE = SimulatedEngineSpec(
    4096, 24, 2048, 10_640, 10_640, CacheCost(1), StepCost(0.04, 0, 1 / 5000, 0)
)


def arrivals(rate, start, end, output=150, seed=0):
    draws = random.Random(seed)
    times = sorted(draws.uniform(start, end) for _ in range(round(rate * (end - start))))
    return [Request(time, draws.randint(400, 1200), output) for time in times]


def replay(requests, start_up=30, initial=1, wake=None, **spec):
    return scaled.replay_scaled(
        requests,
        ENGINE,
        AutoscalingSpec(**{"max_replicas": 20} | spec),
        start_up_seconds=start_up,
        initial_replicas=initial,
        gateways=1,
        wake_seconds=wake,
    )


def test_a_model_that_generates_nothing_settles_on_a_count(monkeypatch):
    def decide(spec, current, signals, *rest, real=scaled.decide_replicas):
        replicas = [
            replace(each, load=each.load and replace(each.load, generated_tokens_total=0))
            for each in signals.replicas
        ]
        return real(spec, current, replace(signals, replicas=replicas), *rest)

    monkeypatch.setattr(scaled, "decide_replicas", decide)
    result = replay(arrivals(10, 0, 200, output=1), start_up=10)
    assert min(sample.desired for sample in result.timeline[30:]) >= 2
    assert not result.outcome.refused


def test_every_request_that_is_held_through_a_wake_is_answered():
    result = replay(arrivals(1, 0, 120), 120, 0, wake=1800, min_replicas=0, max_replicas=1)
    assert (len(result.outcome.served), result.outcome.refused) == (120, [])


def test_a_wake_is_sized_by_what_a_replica_sustained_before_the_sleep():
    requests = arrivals(1, 0, 80) + arrivals(5, 120, 140)
    result = replay(requests, wake=1800, min_replicas=0, idle_timeout="10s")
    waking = [each.desired for each in result.timeline if each.seconds > 115 and not each.ready]
    assert (waking[0], 4 <= waking[-1] <= 8) == (0, True)


def test_a_burst_on_a_replica_that_has_shown_little_is_seated_in_one_go():
    burst = [Request(9.5, 800, 150)] * 45
    result = replay([Request(5, 100, 75), *burst, *arrivals(6, 9.5, 14)])
    first = result.decisions[0]
    assert (first.time - scaled.EPOCH).total_seconds() <= 12
    assert first.to_replicas >= 4
