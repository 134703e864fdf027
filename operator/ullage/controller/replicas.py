"""The replica count, fixed or the autoscaler's, and which pods go when it falls."""

from dataclasses import dataclass, field, replace

from ullage.api.base import Json
from ullage.api.scaling import AutoscalingSpec, ScalingStatus
from ullage.api.status import Commitment
from ullage.api.units import counted
from ullage.controller.findings import AUTOSCALING, PAUSED, Finding
from ullage.controller.observation import Observation
from ullage.controller.signals import scaling_signals
from ullage.manifests.gateway_pod import ADMIN_PORT
from ullage.scaling.policy import History, Scaling, decide_replicas, removal_order

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_IGNORED = "spec.replicas and `kubectl scale` are ignored while spec.autoscaling is set."


@dataclass(frozen=True)
class Replicas:
    count: int
    scaling: ScalingStatus | None = None
    finding: Finding | None = None
    history: History = field(default_factory=History, compare=False)


def choose_replicas(seen: Observation, running: Commitment | None) -> Replicas:
    spec = seen.resource.spec
    autoscaling = spec.autoscaling
    if spec.paused:
        return _frozen(seen)
    if autoscaling is None:
        return Replicas(spec.replicas)
    if seen.deployment is None:
        # Even a model that may sleep starts once, to show that it can and to be measured.
        count = max(1, autoscaling.min_replicas, seen.status.desired_replicas or 0)
        count = min(count, autoscaling.max_replicas)
        return Replicas(count, seen.status.scaling, _active(seen, autoscaling))

    current = seen.status.desired_replicas
    if current is None:
        current = seen.deployment["spec"]["replicas"]
    before = seen.status.scaling or ScalingStatus()
    signals = scaling_signals(seen, running)
    scaling = decide_replicas(autoscaling, current, signals, before, seen.history)
    status = scaling.status if scaling.status != ScalingStatus() else None
    return Replicas(scaling.replicas, status, _finding(seen, autoscaling, scaling), scaling.history)


def removal_marks(seen: Observation, running: Commitment | None, replicas: int) -> list[Json]:
    """Patches that make the ReplicaSet take the least busy pods. They must precede the resize."""
    surplus = len(seen.engines) - replicas
    if not seen.deployment or replicas >= seen.deployment["spec"]["replicas"] or surplus <= 0:
        return []
    leaving = removal_order(scaling_signals(seen, running))[:surplus]
    costs = {name: str(rank - surplus) for rank, name in enumerate(leaving)}
    return [
        {
            "kind": "Pod",
            "metadata": {
                "name": pod.name,
                "namespace": seen.resource.metadata.namespace,
                "annotations": {_DELETION_COST: costs.get(pod.name)},
            },
        }
        for pod in seen.engines
        if pod.annotation(_DELETION_COST) != costs.get(pod.name)
    ]


def _finding(seen: Observation, spec: AutoscalingSpec, scaling: Scaling) -> Finding:
    """Its words hold no figure that moves with the load, since each change is a write."""
    if scaling.held_back == "NoGpus":
        placed = sum(pod.unschedulable is None for pod in seen.engines)
        message = (
            f"The load needs more than the {counted(placed, 'replica')} that found a GPU. Pods "
            "stay pending for a node autoscaler to act on, and scaling goes on once one gets a "
            "node. Add GPU nodes, or raise the node pool's limit."
        )
        return Finding.problem(AUTOSCALING, "NoGpusLeft", message)
    if seen.scrape_errors:
        pod, error = min(seen.scrape_errors.items())
        message = (
            f"Not scaling down while the load of {counted(len(seen.scrape_errors), 'replica')} is "
            f"unknown. Pod {pod}: {error}. The operator must reach /metrics on the engines' port."
        )
        return Finding.problem(AUTOSCALING, "MetricsMissing", message)
    if seen.gateway_errors:
        pod, error = min(seen.gateway_errors.items())
        message = (
            f"The requests that wait in gateway pod {pod} are unknown: {error}. They add no "
            "replica and wake none, and none is removed. The operator must reach port "
            f"{ADMIN_PORT}."
        )
        return Finding.problem(AUTOSCALING, "MetricsMissing", message)
    if scaling.held_back == "AtMaximum":
        message = f"The load needs more than maxReplicas, {spec.max_replicas}. {_IGNORED}"
        return Finding(AUTOSCALING, "True", "AtMaximum", message, warning=True)
    if missing := sorted(
        {name for load in seen.loads.values() for name in load.missing_token_counters}
    ):
        message = (
            f"The engines' metrics lack {' and '.join(missing)}, so scaling is coarser: it goes "
            "by their gauges and by what they served while a queue stood. Use an engine version "
            "that exports the token counters."
        )
        return Finding(AUTOSCALING, "True", "CountersMissing", message, warning=True)
    return _active(seen, spec)


def _active(seen: Observation, spec: AutoscalingSpec) -> Finding:
    message = f"Scaling between {spec.min_replicas} and {spec.max_replicas} replicas. {_IGNORED}"
    if spec.min_replicas == 0 and not seen.resource.spec.model.cache:
        message += " Set model.cache, so that waking does not download and compile the model anew."
    return Finding(AUTOSCALING, "True", "Active", message)


def _frozen(seen: Observation) -> Replicas:
    count = seen.deployment["spec"]["replicas"] if seen.deployment else 0
    if seen.resource.spec.autoscaling is None:
        return Replicas(count)
    # Neither a lull nor idleness can be vouched for across a pause.
    unwatched = {"lull": None, "idle_since": None}
    scaling = seen.status.scaling and seen.status.scaling.model_copy(update=unwatched)
    return Replicas(count, scaling, replace(PAUSED, type=AUTOSCALING))
