import pytest

from scaling_replay.settings import AUTOSCALERS
from simulation.small import small_engine
from ullage.scaling.signals import Capacity, Phase, ReplicaState, Signals
from ullage.simulation.scaled import EPOCH, ProxyTraffic
from ullage.vllm.metrics import EngineLoad

HPA, LLM_D, KUBEAI, APA = AUTOSCALERS
ENGINE = small_engine()
PREFILL_PER_SECOND = 700 / ENGINE.unloaded_prefill_seconds(700)
CAPACITY = Capacity(6000, 16)


def world(ready=4, running=10, waiting=0, kv=0.0, active=0, queued=0, unprefilled=0):
    """`running`, `waiting` and `kv` are of each ready replica."""
    load = EngineLoad(running, waiting, kv)
    replicas = [ReplicaState(str(n), Phase.SERVING, 0, CAPACITY, load) for n in range(ready)]
    return Signals(EPOCH, replicas, CAPACITY), (active, queued, unprefilled)


def changes(baseline, current, worlds, seconds, **setting):
    """Each world lasts from its second until the next, whatever the scaler does."""
    scaler, made = baseline.build({**baseline.defaults, **setting}, ENGINE), {}
    for now in range(seconds + 1):
        signals, traffic = worlds[max(since for since in worlds if since <= now)]
        if (wanted := max(1, scaler(current, signals, ProxyTraffic(now, *traffic)))) != current:
            made[now] = current = wanted
    return made


@pytest.mark.parametrize(
    ("current", "seen", "expected"),
    [
        pytest.param(4, world(waiting=7), {15: 6}, id="waiting over five"),
        pytest.param(4, world(waiting=5, queued=11), {15: 7}, id="the gateway's queue counts"),
        pytest.param(20, world(queued=109), {}, id="within a tenth"),
        pytest.param(20, world(queued=111), {15: 23}, id="beyond a tenth"),
        pytest.param(1, world(queued=150), {15: 5, 30: 10, 45: 20, 60: 30}, id="four or double"),
        pytest.param(4, world(), {315: 1}, id="down after 300 s"),
    ],
)
def test_the_hpa_follows_the_queue(current, seen, expected):
    assert changes(HPA, current, {0: seen}, 400) == expected


def test_the_hpa_comes_down_to_the_highest_advice_of_its_window():
    worlds = {0: world(queued=40), 30: world(queued=15), 100: world()}
    assert changes(HPA, 4, worlds, 500) == {15: 8, 330: 3, 390: 1}


def test_the_hpa_acts_on_what_was_scraped_before():
    assert changes(HPA, 4, {0: world(queued=20), 12: world(queued=30)}, 40) == {30: 6}


@pytest.mark.parametrize(
    ("seen", "setting", "expected"),
    [
        (world(kv=1.0), {}, 5),
        (world(kv=0.5, unprefilled=5.5 * 1.5 * PREFILL_PER_SECOND), {}, 6),
        (world(kv=1.0, unprefilled=1.5 * PREFILL_PER_SECOND), {}, 5),
        (world(kv=0.7), {"scale": 0.5}, 7),
        (world(unprefilled=5.5 * 3 * PREFILL_PER_SECOND), {"scale": 0.5, "backlogSeconds": 6}, 6),
    ],
)
def test_llm_d_takes_the_larger_of_backlog_and_cache(seen, setting, expected):
    assert changes(LLM_D, 4, {0: seen}, 20, **setting) == {15: expected}


def test_kubeai_rises_with_its_ten_minute_mean():
    worlds = {0: world(active=100), 605: world(active=400)}
    assert changes(KUBEAI, 1, worlds, 1500) == {610: 2, 810: 3, 1010: 4}


def test_kubeai_comes_down_after_half_a_minute():
    assert changes(KUBEAI, 5, {0: world(active=150)}, 100) == {40: 2}


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        pytest.param(world(kv=0.75), {10: 6}, id="by the ratio, and only once while pods load"),
        pytest.param(world(kv=0.54), {}, id="within a tenth"),
        pytest.param(world(kv=0.5, queued=20), {10: 6}, id="the gateway's queue counts"),
        pytest.param(world(kv=1.0, queued=400), {10: 8}, id="at most double"),
        pytest.param(world(kv=0.01), {310: 2}, id="at most half, after 300 s"),
    ],
)
def test_apa_scales_the_ready_replicas_by_usage_over_target(seen, expected):
    assert changes(APA, 4, {0: seen}, 400) == expected


def test_apa_follows_its_three_minute_mean():
    worlds = {0: world(kv=0.5), 201: world(kv=1.0)}
    assert changes(APA, 4, worlds, 500) == {220: 5, 250: 6, 300: 7, 340: 8}
