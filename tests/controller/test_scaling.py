"""What the operator adds to the policy: signals, measurements, marks and conditions."""

from controller.world import World, at, exited
from ullage.api.demand import GatewayDemand
from ullage.api.gateway_report import GatewayReport
from ullage.controller.decide.workload.signals import scaling_signals
from ullage.scaling.signals import Capacity, Phase
from ullage.vllm.metrics import EngineLoad

COST = "controller.kubernetes.io/pod-deletion-cost"
SLEEPS = {"minReplicas": 0, "maxReplicas": 4, "idleTimeout": "1m"}


def load(running=0, kv=0.0, cache_tokens=None):
    return EngineLoad(running, 0, kv, cache_tokens)


def demand(**fields):
    return {"gateway": GatewayReport(demand=GatewayDemand(**fields))}


def signals_of(world):
    observed = world.observed
    engines, measured = observed.children.engines, world.status.measured
    return scaling_signals(
        world.decision.groups, engines, observed.readings, observed.now, measured
    )


def asleep():
    world = World(autoscaling=SLEEPS).reconcile()
    pods = [world.engine("a", ready_at=20)]
    for seconds in range(20, 200, 5):
        idle = demand(uptime_seconds=seconds)
        world.reconcile(seconds, pods=pods, loads={"a": load()}, gateway_reports=idle)
    assert world.deployment["spec"]["replicas"] == 0
    return world.reconcile(200, pods=[], loads={})


def test_the_least_busy_pods_are_marked_to_go_and_an_old_mark_is_taken_off():
    world = World(replicas=4).reconcile()
    pods = [world.engine(name, ready_at=0) for name in "abcd"]
    pods[0].raw["metadata"]["annotations"] = pods[0].raw["metadata"]["annotations"] | {COST: "-1"}
    loads = {"a": load(9, 0.9), "b": load(1, 0.1), "c": load(5, 0.5), "d": load()}
    assert world.reconcile(pods=pods, loads=loads).decision.changes.pod_patches == []
    marks = world.declare(replicas=2).decision.changes.pod_patches
    costs = {m["metadata"]["name"]: m["metadata"]["annotations"][COST] for m in marks}
    assert costs == {"a": None, "b": "-1", "d": "-2"}


def test_in_a_rollout_each_replica_counts_at_its_own_capacity():
    world = World(context={"typicalTokens": 4096}).reconcile()
    old, old_sequences = world.engine("old", ready_at=0), world.status.plan.max_num_seqs
    world.reconcile(pods=[old], loads={"old": load(cache_tokens=15_000)})
    plan = world.declare(engine={"kvCacheDtype": "fp8"}).status.plan
    assert plan.max_num_seqs > old_sequences
    world.reconcile(pods=[old, world.engine("new")])
    replicas = signals_of(world).replicas
    assert [(each.phase, each.capacity) for each in replicas] == [
        (Phase.SERVING, Capacity(15_000, old_sequences)),
        (Phase.LOADING, Capacity(plan.kv_cache_tokens, plan.max_num_seqs)),
    ]


def test_a_loading_replica_counts_at_what_its_like_measured_even_when_those_are_gone():
    world = World(replicas=2).reconcile()
    pods = [world.engine("a", ready_at=70), world.engine("b", ready_at=90)]
    loads = {"a": load(cache_tokens=16_000), "b": load(cache_tokens=15_000)}
    world.reconcile(100, pods=pods, loads=loads).reconcile(pods=[world.engine("c")], loads={})
    signals = signals_of(world)
    assert (signals.replicas[0].capacity.cache_tokens, signals.start_up_seconds) == (15_000, 90)


def test_neither_a_restart_nor_a_long_wait_for_a_gpu_is_taken_for_the_start_up_time():
    world = World().reconcile()
    world.reconcile(pods=[world.engine("a", ready_at=900, restartCount=1, lastState=exited())])
    assert world.status.measured is None
    late = world.engine("b", ready_at=50_060)
    late.raw["status"]["conditions"].append(
        {"type": "PodScheduled", "lastTransitionTime": at(50_000)}
    )
    assert world.reconcile(pods=[late]).status.measured.start_up_seconds == 660


def test_a_model_that_may_sleep_starts_once_and_is_ready_while_it_sleeps():
    assert World(autoscaling=SLEEPS).reconcile().deployment["spec"]["replicas"] == 1
    world = asleep()
    assert world.status.condition("Ready").status == "True"
    assert (world.reason("Ready"), world.reason("Available")) == ("Asleep", "OnDemand")
    assert "model.cache" in world.status.condition("Autoscaling").message


def test_a_model_that_cannot_wake_is_not_available():
    waiting = demand(uptime_seconds=201, idle_seconds=0, queued_requests=1)
    world = asleep().reconcile(201, gateway_reports=waiting)
    assert world.deployment["spec"]["replicas"] == 1
    assert world.reconcile(202, pods=[world.engine("b")]).reason("Available") == "OnDemand"
    world.reconcile(203, pods=[world.engine("b", unschedulable="Insufficient nvidia.com/gpu.")])
    assert (world.reason("Ready"), world.reason("Available")) == ("Unschedulable", "NoReplicaReady")


def test_a_gateway_that_the_operator_cannot_read_is_named():
    world = asleep().reconcile(gateway_reports={}, gateway_errors={"gateway": "no answer"})
    condition = world.status.condition("Autoscaling")
    assert (condition.reason, "9090" in condition.message) == ("MetricsMissing", True)


def test_with_no_gpus_left_a_condition_says_so_and_one_pod_stays_pending():
    world = World(gateway={"enabled": False}, autoscaling={"maxReplicas": 50}).reconcile()
    serving, loads = world.engine("a", ready_at=0), {"a": EngineLoad(6, 60, 0.99)}
    counts = []
    for seconds in range(0, 400, 2):
        count = world.deployment["spec"]["replicas"]
        pending = [world.engine(f"p{n}", unschedulable="No GPU.") for n in range(1, count)]
        counts.append(
            world.reconcile(seconds, pods=[serving, *pending], loads=loads).status.desired_replicas
        )
    assert 2 < max(counts) < 50
    assert set(counts[-50:]) == {2}
    assert world.reason("Autoscaling") == "NoGpusLeft"


def test_missing_token_counters_are_named():
    world = World(autoscaling={"maxReplicas": 4}).reconcile()
    pods = [world.engine("a", ready_at=0)]
    world.reconcile(pods=pods, loads={"a": EngineLoad(0, 0, 0.0, prompt_tokens_total=0)})
    condition = world.status.condition("Autoscaling")
    assert (condition.status, condition.reason) == ("True", "CountersMissing")
    assert "lack vllm:generation_tokens_total, so" in condition.message
    world.reconcile(loads={"a": EngineLoad(0, 0, 0.0, None, 0, 0)})
    assert world.reason("Autoscaling") == "Active"


def test_a_new_template_counts_for_the_autoscaler_once_one_of_its_pods_serves():
    def signals(*pods):
        return signals_of(world.reconcile(pods=list(pods)))

    world = World().reconcile()
    old = world.engine("old", ready_at=0)
    first = signals(old).template
    world.declare(engine={"kvCacheDtype": "fp8"})
    assert signals(old, world.engine("new")).template is None
    mixed = signals(old, world.engine("new", ready_at=0))
    assert (len({None, first, mixed.template}), mixed.outdated) == (3, {"old"})


def test_a_pause_forgets_the_idle_time():
    world = World(autoscaling=SLEEPS).reconcile()
    pods = [world.engine("a", ready_at=0)]
    for seconds in range(0, 50, 5):
        world.reconcile(seconds, pods=pods, loads={"a": load()}, gateway_reports=demand())
    assert world.status.scaling.idle_since
    assert world.declare(paused=True).status.scaling is None
