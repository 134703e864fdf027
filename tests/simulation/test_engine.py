import math
import random
from bisect import bisect
from collections import deque

import pytest

from simulation.small import small_engine
from simulation.stepwise import StepwiseEngine
from ullage.simulation.batch import Job
from ullage.simulation.engine import SimulatedEngine
from ullage.simulation.engine_spec import CacheCost, StepCost
from ullage.simulation.request import Request


class Driven:
    """Runs an engine, and notes what a client and a scraper would see."""

    def __init__(self, spec, requests, look_at=()):
        self.engine = SimulatedEngine(spec)
        self.jobs = [Job(request) for request in requests]
        self.first_at, self.ended_at, self.seen, self.events = {}, {}, [], 0
        calls = [(job.request.arrival_seconds, job) for job in self.jobs]
        calls = deque(sorted(calls + [(at, None) for at in look_at], key=lambda call: call[0]))
        while calls or self.engine.next_event_at < math.inf:
            if calls and calls[0][0] < self.engine.next_event_at:
                self._call(*calls.popleft())
            else:
                now, self.events = self.engine.next_event_at, self.events + 1
                started, ended = self.engine.advance()
                self.first_at |= dict.fromkeys(started, now)
                self.ended_at |= dict.fromkeys(ended, now)

    def _call(self, now, job):
        if job:
            self.engine.submit(job, now)
        else:
            outputs = [self.engine.generated_tokens(each, now) for each in self.jobs]
            self.seen.append((self.engine.load(now), outputs))


def conversations(seed, count=30):
    draws, requests, now = random.Random(seed), [], 0.0
    for index in range(count):
        now += draws.expovariate(2)
        topic, shared = draws.randrange(3), draws.randrange(5)
        prefix = tuple(topic * 10 + n if n < shared else 100 + index * 10 + n for n in range(5))
        output = draws.choice([1, 2, draws.randint(3, 500), draws.randint(3, 500)])
        requests.append(Request(now, draws.randint(1, 2600), output, prefix * (index % 4 > 0)))
    return requests


ENGINES = {
    "full attention": small_engine(),
    "a window": small_engine(cost=CacheCost(4, 12, 900)),
    "a fixed state": small_engine(cost=CacheCost(7, state_bytes=3000)),
    "few sequences": small_engine(max_num_seqs=5, cache_bytes=45_000),
}


@pytest.mark.parametrize("spec", ENGINES.values(), ids=ENGINES)
def test_jumping_over_steps_gives_what_taking_each_gives(spec):
    preemptions = 0
    for seed in range(6):
        requests, plain = conversations(seed), StepwiseEngine(spec)
        expected = plain.run(requests)
        step_ends = [gauges[0] for gauges in plain.gauges]
        moments = [step_ends[0] + step_ends[-1] * n / 50 + 1e-6 for n in range(50)]
        fast = Driven(spec, requests, moments)

        for times, index in ((fast.first_at, 0), (fast.ended_at, -1)):
            assert [times[job] for job in fast.jobs] == pytest.approx(
                [each.token_times[index] for each in expected]
            )
        assert fast.engine.preemptions == plain.preemptions
        for now, (load, outputs) in zip(moments, fast.seen, strict=True):
            _, running, waiting, used_bytes = plain.gauges[bisect(step_ends, now) - 1]
            assert (load.running_requests, load.waiting_requests) == (running, waiting)
            assert load.kv_occupancy == pytest.approx(used_bytes / spec.cache_bytes)
            assert outputs == [bisect(each.token_times, now) for each in expected]
            assert load.generated_tokens_total == sum(outputs)
        preemptions += plain.preemptions
    assert preemptions > 0


def test_step_times_follow_the_stated_sum():
    spec = small_engine(speed=StepCost(1, 0.001, 0.1, 0.0001), max_num_batched_tokens=60)
    run = Driven(spec, [Request(0, 100, 2)])
    first_chunk = 1 + 600 * 0.001 + 60 * 0.1 + 60 * 300 * 0.0001
    second_chunk = 1 + 1000 * 0.001 + 40 * 0.1 + 40 * 800 * 0.0001
    (job,) = run.jobs
    assert run.first_at[job] == pytest.approx(first_chunk + second_chunk)
    assert run.first_at[job] == pytest.approx(spec.unloaded_prefill_seconds(100))
    assert run.ended_at[job] - run.first_at[job] == pytest.approx(1 + 1010 * 0.001 + 0.1)


def test_a_long_answer_takes_no_more_events_than_a_short_one():
    short, long = (Driven(small_engine(), [Request(0, 100, tokens)]) for tokens in (5, 3000))
    assert long.events == short.events


def test_no_output_is_reserved_and_the_newest_pays_for_it():
    run = Driven(small_engine(), [Request(0, 2900, 500), Request(0, 2900, 500)], look_at=[4, 99])
    older, newer = run.jobs
    assert run.first_at[newer] < run.ended_at[older] < run.ended_at[newer] - 4
    assert run.engine.preemptions == 1
    (paused, _), (after, _) = run.seen
    assert (paused.waiting_requests, paused.preemptions_total) == (1, 0)
    assert (after.kv_occupancy, after.preemptions_total) == (0, 1)


def test_a_prompt_that_does_not_fit_holds_up_those_behind_it():
    run = Driven(small_engine(), [Request(0, 3500, 100), Request(0, 3500, 1), Request(0, 5, 1)])
    running, _, short = run.jobs
    assert run.first_at[short] > run.ended_at[running]


def test_a_shared_prefix_is_held_once_and_not_computed_again():
    twins = [Request(at, 2049, 300, (1, 2, 3, 4)) for at in (0, 1)]
    run = Driven(small_engine(), twins, look_at=[1.1])
    ((load, outputs),) = run.seen
    assert load.kv_occupancy * 6000 == pytest.approx(2048 + sum(outputs))
    assert run.first_at[run.jobs[1]] < 1.03 < 1 + run.first_at[run.jobs[0]]


@pytest.mark.parametrize(("others", "is_cached"), [(1, True), (3, False)])
def test_an_unused_prefix_lasts_until_it_is_overwritten(others, is_cached):
    asked = [Request(at, 2049, 1, (1, 2, 3, 4)) for at in (0, 10)]
    run = Driven(small_engine(), asked + [Request(1 + n, 2000, 1) for n in range(others)])
    assert (run.first_at[run.jobs[1]] < 10.02) == is_cached


def test_gauges_show_nothing_of_a_step_under_way():
    run = Driven(small_engine(), [Request(0, 700, 9), Request(0.01, 5, 9)], look_at=[0.05])
    ((load, _),) = run.seen
    assert (load.running_requests, load.waiting_requests, load.kv_occupancy) == (0, 0, 0)


@pytest.mark.parametrize("change", [{"max_model_len": 6001}, {"max_num_seqs": 701}])
def test_flags_that_vllm_refuses_are_refused(change):
    with pytest.raises(ValueError, match="max-"):
        small_engine(**change)
