from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ullage.api.spec import AutoscalingSpec
from ullage.api.status import ScalingStatus
from ullage.scaling.policy import Demand, decide_replicas
from ullage.vllm.metrics import EngineLoad

START = datetime(2030, 1, 1, tzinfo=UTC)
SPEC = AutoscalingSpec(min_replicas=1, max_replicas=10, scale_down_delay="60s")
IDLE, BUSY, FULL = (0, 0, 0.0), (6, 0, 0.7), (8, 0, 1.0)


def demand(*loads, silent=0, max_num_seqs=16):
    return Demand([EngineLoad(*load) for load in loads], silent, max_num_seqs)


def replay(replicas, *steps):
    """The replica count after each (seconds, demand). State passes through JSON, as in status."""
    status, counts = ScalingStatus(), []
    for seconds, seen in steps:
        scaling = decide_replicas(SPEC, replicas, seen, status, START + timedelta(seconds=seconds))
        replicas = scaling.replicas
        status = ScalingStatus.model_validate(scaling.status.to_json())
        counts.append(replicas)
    return counts


@pytest.mark.parametrize(
    ("current", "seen", "replicas", "signal"),
    [
        pytest.param(1, demand((8, 0, 0.81)), 2, "KVOccupancy", id="a cache over its target"),
        pytest.param(1, demand((8, 32, 0.95)), 4, "QueueDepth", id="a queue jumps to the count"),
        pytest.param(2, demand((8, 22, 0.9), IDLE), 3, "QueueDepth", id="an uneven queue"),
        pytest.param(1, demand((16, 40, 0.1)), 4, "QueueDepth", id="a queue for slots"),
        pytest.param(
            1, demand((2, 38, 0.02), max_num_seqs=128), 2, "QueueDepth", id="a burst in prefill"
        ),
        pytest.param(1, demand((0, 9, 0.0)), 2, "QueueDepth", id="a queue with nothing running"),
        pytest.param(1, demand((8, 900, 1.0)), 10, "QueueDepth", id="never above the maximum"),
        pytest.param(1, demand(FULL, silent=1), 2, "KVOccupancy", id="up on partial data"),
        pytest.param(12, demand(silent=12), 10, "Bounds", id="a lowered maximum"),
        pytest.param(0, demand(), 1, "Bounds", id="a raised minimum"),
    ],
)
def test_the_count_moves_with_the_signal_that_asks_for_most(current, seen, replicas, signal):
    scaling = decide_replicas(SPEC, current, seen, ScalingStatus(), START)
    assert (scaling.replicas, scaling.status.last_decision.signal) == (replicas, signal)


@pytest.mark.parametrize(
    ("current", "seen"),
    [
        pytest.param(3, demand(*[(8, 0, 0.8)] * 3), id="exactly at the cache target"),
        pytest.param(1, demand((16, 2, 0.3)), id="exactly at the queue target"),
        pytest.param(4, demand((8, 32, 1.0)), id="loading pods already cover the shortfall"),
        pytest.param(3, demand(*[(16, 0, 0.1)] * 3), id="full slots with an empty queue and cache"),
        pytest.param(3, demand(IDLE, IDLE, silent=1), id="one replica's load is unknown"),
        pytest.param(3, demand(), id="no replica is up yet"),
    ],
)
def test_the_count_holds(current, seen):
    assert replay(current, (0, seen), (61, seen), (600, seen)) == [current] * 3


def test_a_loading_or_broken_pod_does_not_stop_a_scale_down():
    assert replay(3, (0, demand(IDLE)), (60, demand(IDLE))) == [3, 1]


def test_a_scale_down_goes_to_the_most_that_was_needed_during_the_delay():
    quiet, brisk = demand(IDLE, IDLE, IDLE, IDLE), demand(BUSY, BUSY, IDLE, IDLE)
    steps = [(0, quiet), (30, brisk), (59, quiet), (60, quiet), (62, quiet), (122, quiet)]
    assert replay(4, *steps) == [4, 4, 4, 2, 2, 1]


@pytest.mark.parametrize("interruption", [demand(BUSY, BUSY), demand(IDLE, silent=1)])
def test_demand_or_a_gap_in_the_data_restarts_the_delay(interruption):
    quiet = demand(IDLE, IDLE)
    steps = [(0, quiet), (50, interruption), (52, quiet), (100, quiet), (112, quiet)]
    assert replay(2, *steps) == [2, 2, 2, 2, 1]


def test_a_lull_from_before_an_outage_of_the_operator_counts_for_nothing():
    quiet = demand(IDLE, IDLE)
    assert replay(2, (0, quiet), (7200, quiet), (7260, quiet)) == [2, 2, 1]


def test_a_decision_keeps_its_inputs_and_says_them():
    scaling = decide_replicas(SPEC, 1, demand((8, 900, 0.93)), ScalingStatus(), START)
    decision = scaling.status.last_decision
    assert (decision.running_requests, decision.waiting_requests) == (8, 900)
    assert decision.kv_occupancy == 0.93
    assert "from 1 to 10 replicas: queue depth is 900" in decision.message
    assert scaling.capped


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 16), st.integers(0, 50), st.floats(0, 1)), max_size=6),
    st.integers(1, 10),
)
def test_the_same_load_never_adds_replicas_twice(loads, current):
    first, second = replay(current, (0, demand(*loads)), (2, demand(*loads)))
    assert current <= first == second <= SPEC.max_replicas
