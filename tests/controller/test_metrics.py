from prometheus_client import generate_latest

from controller.test_remediation import WARMUP, Fleet
from ullage.api.status import LLMDeploymentStatus
from ullage.controller.metrics import OperatorMetrics

KEY = ("team", "chat")


class Exported:
    def __init__(self, world):
        self.metrics, self._world, self._before = OperatorMetrics(), world, LLMDeploymentStatus()
        self.update()

    def update(self):
        world = self._world
        spec = world.observed.resource.spec.to_json()
        self.metrics.record(KEY, spec, world.decision.groups, self._before, world.status)
        self._before = world.status

    def __call__(self, name, **labels):
        owner = {"namespace": "team", "llmdeployment": "chat"}
        return self.metrics.registry.get_sample_value(f"ullage_deployment_{name}", owner | labels)


def test_the_budget_adds_up_and_what_is_not_measured_has_no_series():
    world = Fleet(autoscaling={"maxReplicas": 3})
    value, plan = Exported(world), world.status.plan
    parts = ("weights", "kv_cache", "runtime", "reserve")
    assert sum(value("budget_bytes", part=part) for part in parts) == plan.gpu.memory_bytes
    assert value("kv_cache_tokens", source="predicted") == plan.kv_cache_tokens
    assert value("kv_cache_tokens", source="measured") is None
    assert value("seats", length="full_context") == plan.seats.full_context
    assert [value(f"{n}_replicas") for n in ("ready", "desired", "max")] == [0, 1, 3]


def test_a_refused_edit_leaves_the_figures_of_the_plan_that_runs():
    world = Fleet()
    value, seats = Exported(world), world.status.plan.seats.typical
    world.declare(capacity={"concurrentRequests": 5000})
    value.update()
    assert value("condition", condition="Planned", status="False", reason="DoesNotFit") == 1
    assert value("condition", condition="Planned", status="True", reason="Fits") is None
    assert value("seats", length="typical") == seats


def test_a_reconcile_that_read_nothing_leaves_the_figures_of_the_plan_that_runs():
    value = Exported(world := Fleet())
    value.metrics.record(KEY, {"model": {"id": "other/model"}}, None, world.status, world.status)
    assert value("gpus") == 1
    assert b"other/model" not in generate_latest(value.metrics.registry)


def test_a_failure_counts_once_from_zero_and_its_remedy_shows():
    world = Fleet()
    value = Exported(world)
    assert value("failures_total", phase="warmup") == 0
    world.crash(WARMUP)
    value.update()
    value.update()
    assert value("failures_total", phase="warmup") == 1
    assert value("last_failure_timestamp_seconds", phase="warmup") == world.observed.now.timestamp()
    assert value("remedies", lever="maxNumSeqs") == 1


def test_every_series_vanishes_with_its_deployment():
    metrics = Exported(Fleet()).metrics
    metrics.count_error(KEY)
    assert b'errors_total{llmdeployment="chat",namespace="team"} 1' in generate_latest(
        metrics.registry
    )
    metrics.forget(KEY)
    assert b"chat" not in generate_latest(metrics.registry)


def test_a_model_that_could_not_be_sized_has_no_zeros_for_its_budget():
    world = Fleet(config='{"model_type": "novel"}', engine={"allowUnverifiedPlan": True})
    value = Exported(world)
    assert (world.status.plan.kv_bytes_per_token, value("gpus")) == (0, 1)
    assert value("budget_bytes", part="kv_cache") is None
    assert value("kv_cache_tokens", source="predicted") is None
    assert value("seats", length="typical") is None
