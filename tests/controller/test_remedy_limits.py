"""Remedies that would be useless, harmful or hasty, and what is said instead."""

import json

import pytest

from controller.test_remediation import RUNTIME, WARMUP, Fleet, diagnosis
from controller.world import STATED
from samples import QWEN_8B_CONFIG, gpu_node
from ullage.api.diagnosis import Figures
from ullage.api.units import GIB
from ullage.vllm.metrics import EngineLoad

LEANER = ("maxNumBatchedTokens", "maxNumSeqs", "enforceEager")
HEAVY = STATED | {"weightsSize": "21Gi"}


@pytest.mark.parametrize("outcome", ["ready", "crash", "hang"])
def test_a_quick_failure_on_one_node_waits_for_the_starts_on_others(outcome):
    fleet = Fleet(replicas=2)
    fleet.crash(WARMUP, "a", "bad", [fleet.engine("b", node="good", state={"running": {}})])
    failed = fleet.observed.children.engines[0]
    assert (fleet.levers, fleet.verdict.reason) == ([], "SuspectNode")
    if outcome == "ready":
        fleet.crash(WARMUP, "a", "bad", [fleet.healthy("b", "good")])
    elif outcome == "crash":
        fleet.crash(WARMUP, "b", "good", [failed])
    else:
        fleet.reconcile(3000)
    assert fleet.levers == ([] if outcome == "ready" else ["maxNumSeqs"])


def test_a_replica_without_a_node_is_not_waited_for():
    fleet = Fleet(replicas=2)
    assert fleet.crash(WARMUP, beside=[fleet.engine("b", unschedulable="No GPU.")]).levers


def test_the_harmless_levers_leave_an_attempt_for_one_that_was_allowed():
    small = diagnosis("kv_cache", *LEANER, "context", longest_context_tokens=6000)
    fleet = Fleet(remediation={"levers": [*LEANER, "context"]})
    for name in "abcde":
        fleet.crash(small, name)
    assert fleet.levers.index("context") == 4


@pytest.mark.parametrize(
    ("engine", "levers"),
    [({"overrides": {"kvCacheMemory": "10Gi"}}, LEANER), ({"version": "0.10.2"}, ["enforceEager"])],
)
def test_nothing_is_cut_for_a_cache_that_would_not_grow(engine, levers):
    fleet = Fleet(engine=engine).crash(diagnosis("kv_cache", *levers))
    assert (fleet.levers, fleet.verdict.reason) == ([], "NoLeverLeft")


def test_a_multimodal_models_batch_keeps_room_for_one_image():
    config = {"model_type": "gemma3", "text_config": QWEN_8B_CONFIG, "vision_config": {}}
    fleet = Fleet("H100", json.dumps(config))
    for name in "abc":
        fleet.crash(diagnosis("profile", "maxNumBatchedTokens"), name)
    assert (fleet.flags["max-num-batched-tokens"], fleet.verdict.reason) == (4096, "NoLeverLeft")


def test_utilization_never_returns_to_a_value_that_failed():
    fleet = Fleet(remediation={"levers": ["reserve", "gpuMemoryUtilization"]})
    failures = [diagnosis("kv_cache", "reserve"), diagnosis("warmup", "gpuMemoryUtilization")]
    values = [fleet.flags["gpu-memory-utilization"]]
    for name, failure in zip("abc", failures * 2, strict=False):
        values.append(fleet.crash(failure, name).flags["gpu-memory-utilization"])
    assert len(set(values)) == 4


@pytest.mark.parametrize(
    "engine",
    [
        {"extraArgs": ["--enable_sleep_mode"]},
        {"env": [{"name": f"V{number}", "value": "1"} for number in range(128)]},
    ],
)
def test_expandable_segments_are_skipped_where_they_cannot_be_set(engine):
    found = diagnosis("warmup", "expandableSegments", "maxNumSeqs")
    assert Fleet(engine=engine).crash(found).levers == ["maxNumSeqs"]


@pytest.mark.parametrize(
    ("arguments", "lever"),
    [([], "maxNumSeqs"), (["--disable-custom-all-reduce"], "expandableSegments")],
)
def test_several_gpus_get_expandable_segments_only_without_vllms_all_reduce(arguments, lever):
    fleet = Fleet(gpu={"count": 2}, engine={"extraArgs": arguments})
    fleet.reconcile(nodes=[gpu_node("L4", 2, name="l4")])
    assert fleet.crash(diagnosis("warmup", "expandableSegments", "maxNumSeqs")).levers == [lever]


def test_concurrency_is_not_given_up_while_it_is_not_in_the_way():
    fleet = Fleet(capacity={"concurrentRequests": 2}, remediation={"levers": ["concurrency"]})
    fleet.crash(diagnosis("warmup", "maxNumSeqs", "concurrency"))
    assert (fleet.levers, "could allow maxNumSeqs." in fleet.verdict.message) == ([], True)


def test_an_unverified_plan_keeps_its_context_by_the_measured_cache():
    fleet = Fleet("L4", engine={"allowUnverifiedPlan": True}, model=HEAVY)
    assert not fleet.status.plan.fits
    fleet.reconcile(
        pods=[fleet.healthy("a", "l4")],
        loads={"a": EngineLoad(0, 0, 0, cache_tokens=8300)},
        start_ups={"a": Figures(kv_cache_bytes=GIB)},
    ).reconcile(loads={}, start_ups={})
    assert fleet.crash(diagnosis("warmup", "gpuMemoryUtilization")).levers == []


@pytest.mark.parametrize(
    ("changes", "found", "field"),
    [
        ({"engine": {"overrides": {"maxNumSeqs": 9}}}, WARMUP, "engine.overrides.maxNumSeqs"),
        ({"capacity": {"concurrentRequests": 2}}, WARMUP, "capacity.concurrentRequests"),
        ({}, diagnosis("weights"), "gpu.count"),
        ({}, diagnosis("host_memory", "hostMemory"), "podTemplate.resources"),
    ],
)
def test_the_condition_names_fields_of_the_spec(changes, found, field):
    fleet = Fleet(**changes, remediation={"levers": []}).crash(found).crash(found)
    assert field in fleet.verdict.message


@pytest.mark.parametrize("found", [WARMUP, RUNTIME, diagnosis("weights")])
def test_status_and_template_rest_after_a_verdict(found):
    fleet = Fleet().crash(found).reconcile(200)
    before = fleet.status, fleet.template
    assert (fleet.reconcile(400).status, fleet.template) == before
