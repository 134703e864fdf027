"""From an engine's exit to a changed plan, or to the reason for leaving it."""

from dataclasses import replace

import pytest

from controller.world import World, exited
from samples import gpu_node
from ullage.api.diagnosis import Diagnosis, Figures
from ullage.api.failure import Incident, RequestSize
from ullage.api.gateway_report import GatewayReport
from ullage.api.status import LLMDeploymentStatus
from ullage.api.units import GIB
from ullage.vllm.metrics import EngineLoad

FLAGS = ("max-model-len", "max-num-seqs", "max-num-batched-tokens", "gpu-memory-utilization")


def diagnosis(phase, *levers, **figures):
    return Diagnosis(
        phase=phase,
        cause="It ran out.",
        remedies=["Buy more."],
        levers=levers,
        figures=Figures(**figures),
    )


WARMUP = diagnosis("warmup", "maxNumSeqs")
RUNTIME = diagnosis("runtime", "maxNumBatchedTokens")


class Fleet(World):
    def __init__(self, card="L40S", config=None, **changes):
        super().__init__(**changes)
        if config:
            self.observed = replace(self.observed, config_map={"data": {"config.json": config}})
        self.seconds = 0
        self.reconcile(nodes=[gpu_node(card, name="l4")])

    def crash(self, found, name="a", node="l4", beside=(), **observed):
        self.seconds += 30
        ended = exited(started=self.seconds - 25, finished=self.seconds)
        pod = self.engine(name, node=node, lastState=ended)
        return self.reconcile(
            self.seconds, pods=[pod, *beside], diagnoses={name: found}, **observed
        )

    def healthy(self, name, node):
        return self.engine(name, node=node, ready_at=0)

    @property
    def container(self):
        return self.template["spec"]["containers"][0]

    @property
    def flags(self):
        given = dict(each.lstrip("-").partition("=")[::2] for each in self.container["args"])
        return {flag: float(given[flag]) for flag in FLAGS}

    @property
    def levers(self):
        return [remedy.lever for remedy in self.status.pinned.remedies or []]

    @property
    def verdict(self):
        return self.status.condition("Remediation")


@pytest.mark.parametrize(
    ("lever", "flag", "value"),
    [
        ("maxNumSeqs", "max-num-seqs", lambda before: before // 2),
        ("maxNumBatchedTokens", "max-num-batched-tokens", lambda before: before // 2),
        ("gpuMemoryUtilization", "gpu-memory-utilization", lambda before: round(before - 0.05, 2)),
    ],
)
def test_one_flag_changes_and_no_other(lever, flag, value):
    fleet = Fleet()
    before = fleet.flags
    fleet.crash(diagnosis("profile", lever))
    assert fleet.flags == before | {flag: value(before[flag])}
    assert (fleet.reason("Remediation"), fleet.reason("PlanCurrent")) == ("Remedied", "Current")
    plan = fleet.status.plan
    assert sum(item.bytes for item in plan.budget.items) == plan.gpu.memory_bytes


def test_beside_another_process_the_share_goes_under_what_was_free():
    taken = diagnosis(
        "preflight", "gpuMemoryUtilization", free_bytes=30 * GIB, total_bytes=44 * GIB
    )
    assert 0.6 < Fleet().crash(taken).flags["gpu-memory-utilization"] <= 30 / 44


@pytest.mark.parametrize(
    ("lever", "shows"),
    [
        ("enforceEager", lambda container: "--enforce-eager" in container["args"]),
        (
            "expandableSegments",
            lambda container: "expandable_segments:True" in str(container["env"]),
        ),
    ],
)
def test_a_switch_reaches_the_pod_and_is_not_tried_twice(lever, shows):
    fleet = Fleet()
    before = fleet.flags
    assert not shows(fleet.container)
    fleet.crash(diagnosis("graph_capture", lever))
    assert (shows(fleet.container), fleet.flags) == (True, before)
    assert fleet.crash(diagnosis("graph_capture", lever), "b").verdict.reason == "NoLeverLeft"


def test_host_memory_doubles_up_to_what_the_node_has():
    fleet = Fleet(podTemplate={"resources": {"limits": {"memory": "100Gi"}}})
    killed = diagnosis("host_memory", "hostMemory")
    limits = []
    for name in "abc":
        fleet.crash(killed, name).crash(killed, name)
        limits.append(fleet.container["resources"]["limits"]["memory"])
    assert limits == ["204800Mi", "235929Mi", "235929Mi"]
    assert fleet.verdict.reason == "NoLeverLeft"


def test_a_limit_that_the_namespace_gave_the_pod_rises_with_the_request():
    fleet = Fleet()
    fleet.container["resources"]["limits"]["memory"] = "10Gi"
    killed = diagnosis("host_memory", "hostMemory")
    fleet.crash(killed)
    fleet.container["resources"]["limits"]["memory"] = "10Gi"
    resources = fleet.crash(killed).container["resources"]
    assert (resources["requests"]["memory"], resources["limits"]["memory"]) == (
        "20480Mi",
        "20480Mi",
    )


def test_the_declared_concurrency_is_a_floor_unless_it_may_be_given_up():
    fewer = diagnosis("warmup", "concurrency", "maxNumSeqs")
    declared = {"capacity": {"concurrentRequests": 60}, "context": {"typicalTokens": 2048}}
    fleet = Fleet(**declared)
    for name in "abcd":
        fleet.crash(fewer, name)
    assert (fleet.flags["max-num-seqs"], fleet.verdict.reason) == (60, "NoLeverLeft")
    assert "could allow concurrency" in fleet.verdict.message
    assert "Buy more." in fleet.verdict.message
    fleet.declare(**declared, remediation={"levers": ["concurrency"]})
    assert fleet.flags["max-num-seqs"] == 30


@pytest.mark.parametrize(
    ("lever", "argument"),
    [("context", "--max-model-len=6000"), ("kvCacheDtype", "--kv-cache-dtype=fp8")],
)
def test_context_and_precision_change_only_when_allowed(lever, argument):
    small = diagnosis("kv_cache", lever, longest_context_tokens=6000)
    fleet = Fleet()
    before = fleet.template
    assert (fleet.crash(small).template, fleet.verdict.reason) == (before, "NoLeverLeft")
    assert argument in Fleet(remediation={"levers": [lever]}).crash(small).container["args"]


def test_utilization_stops_where_the_context_would_no_longer_fit():
    fleet, graphs = Fleet("L4"), diagnosis("graph_capture", "gpuMemoryUtilization", "enforceEager")
    for name in "ab":
        assert fleet.crash(graphs, name).status.plan.seats.full_context >= 1
    assert fleet.levers == ["gpuMemoryUtilization", "enforceEager"]


def test_a_cache_that_was_measured_small_is_not_cut_further():
    fleet = Fleet()
    small = {"a": EngineLoad(0, 0, 0, cache_tokens=9000)}
    fleet.reconcile(pods=[fleet.healthy("a", "l4")], loads=small).reconcile(loads={})
    assert fleet.reason("Calibrated") == "BelowLowBound"
    assert fleet.crash(diagnosis("warmup", "gpuMemoryUtilization")).verdict.reason == "NoLeverLeft"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"engine": {"overrides": {"maxNumSeqs": 200}}}, "NoLeverLeft"),
        ({"remediation": {"levers": []}}, "NoLeverLeft"),
        ({"remediation": {"enabled": False}}, "RemediationOff"),
    ],
)
def test_what_the_user_pinned_or_forbade_is_left_alone(changes, reason):
    fleet = Fleet(**changes)
    before = fleet.template
    assert (fleet.crash(WARMUP).template, fleet.verdict.reason) == (before, reason)
    assert fleet.reason("Ready") == "GpuOutOfMemory"


def test_attempts_are_bounded_outlive_status_and_are_reset_by_a_new_input():
    limited = {"remediation": {"maxAttempts": 2}}
    fleet = Fleet(**limited)
    planned = fleet.flags
    for name in "abc":
        fleet.crash(WARMUP, name)
    assert (len(fleet.levers), fleet.verdict.reason) == (2, "NoLeverLeft")
    mended = fleet.template
    fleet.reconcile(status=LLMDeploymentStatus())
    assert (len(fleet.levers), fleet.template) == (2, mended)
    fleet.declare(**limited, replicas=3, gateway={"replicas": 1})
    assert fleet.template == mended
    fleet.declare(**limited, capacity={"concurrentRequests": 2})
    assert (fleet.levers, fleet.flags) == ([], planned)


def test_the_old_pod_crashing_on_does_not_use_up_the_attempts():
    fleet = Fleet()
    old = fleet.template
    fleet.crash(WARMUP)
    (pod,) = fleet.observed.children.engines
    pod.raw["status"]["containerStatuses"][0]["lastState"] = exited(finished=90)
    fleet.reconcile(100, pods=[pod], diagnoses={"a": WARMUP})
    assert pod.matches(old)
    assert len(fleet.status.recent_crashes) == 2
    assert fleet.levers == ["maxNumSeqs"]


def test_one_crash_while_serving_changes_nothing_and_a_second_does():
    fleet = Fleet().crash(RUNTIME)
    assert (fleet.reconcile().levers, fleet.verdict.reason) == ([], "StrayCrash")
    assert fleet.crash(RUNTIME).levers == ["maxNumBatchedTokens"]


def test_one_bad_node_restarts_no_healthy_replica_and_a_second_node_does():
    fleet = Fleet(replicas=4)
    well = [fleet.healthy("c", "good"), fleet.healthy("d", "other")]
    first = (
        fleet.crash(WARMUP, "a", "bad", well)
        .crash(WARMUP, "a", "bad", well)
        .observed.children.engines[0]
    )
    second = fleet.crash(WARMUP, "b", "bad", [first, *well]).observed.children.engines[0]
    assert (fleet.levers, fleet.verdict.reason) == ([], "SuspectNode")
    assert "node bad" in fleet.verdict.message
    assert fleet.crash(WARMUP, "d", "other", [first, second, well[0]]).levers == ["maxNumSeqs"]


def test_a_failure_that_is_not_about_memory_is_explained_and_changes_nothing():
    fleet = Fleet().crash(Diagnosis(phase="not_memory", cause="The model is gated."))
    assert (fleet.levers, fleet.verdict) == ([], None)
    assert "The model is gated." in fleet.status.condition("Ready").message


def test_last_failure_sums_what_each_gateway_had_on_that_pod_just_before():
    def incident(replica, seconds_ago, *sizes):
        requests = [
            RequestSize(id=f"r{size}", prompt_tokens=size, output_tokens=0, age_seconds=size)
            for size in sizes
        ]
        counts = {"active_requests": len(sizes), "active_tokens": sum(sizes)}
        queue = {"queued_requests": 1, "queued_tokens": 50, "kv_occupancy": 0.9}
        return Incident(
            replica=replica,
            seconds_ago=seconds_ago,
            largest=requests,
            newest=requests,
            **counts,
            **queue,
        )

    reports = {
        "one": GatewayReport(incidents=[incident("a", 2, 10, 4000), incident("b", 2, 99)]),
        "two": GatewayReport(incidents=[incident("a", 900, 7777), incident("a", 1, 20, 30)]),
    }
    traffic = Fleet().crash(RUNTIME, gateway_reports=reports).status.last_failure.traffic
    assert (traffic.active_requests, traffic.active_tokens, traffic.queued_requests) == (4, 4060, 2)
    assert [request.id for request in traffic.largest] == ["r4000", "r30", "r20"]
    assert [request.id for request in traffic.newest] == ["r10", "r20", "r30"]


def test_status_shows_the_prediction_beside_the_measurement():
    fleet = Fleet()
    budget = fleet.status.plan.budget
    logged = Figures(weights_bytes=15 * GIB, kv_cache_bytes=budget.kv_cache_bytes - 1000)
    fleet.reconcile(pods=[fleet.healthy("a", "l4")], start_ups={"a": logged})
    measured = fleet.reconcile(start_ups={}).status.measured
    assert (measured.weights_bytes, measured.predicted_weights_bytes) == (
        15 * GIB,
        budget.weights_bytes,
    )
    assert fleet.reason("Calibrated") == "WithinBounds"


def test_a_tiny_cache_that_the_log_rounds_down_is_not_below_its_bound():
    fleet = Fleet(context={"maxTokens": 256}, engine={"overrides": {"kvCacheMemory": "45Mi"}})
    logged = {"a": Figures(kv_cache_bytes=int(0.04 * GIB))}
    fleet.reconcile(pods=[fleet.healthy("a", "l4")], start_ups=logged)
    assert fleet.reason("Calibrated") == "WithinBounds"
