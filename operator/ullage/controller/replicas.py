"""The replica count: fixed, or the autoscaler's."""

from dataclasses import dataclass, replace

from ullage.api.scaling import ScalingStatus
from ullage.api.status import Commitment
from ullage.api.units import counted
from ullage.controller.findings import AUTOSCALING, PAUSED, Finding
from ullage.controller.observation import Observation
from ullage.scaling.policy import Demand, decide_replicas


@dataclass(frozen=True)
class Replicas:
    count: int
    scaling: ScalingStatus | None = None
    finding: Finding | None = None


def choose_replicas(seen: Observation, running: Commitment | None) -> Replicas:
    spec = seen.resource.spec
    autoscaling = spec.autoscaling
    if spec.paused:
        return _frozen(seen)
    if autoscaling is None:
        return Replicas(spec.replicas)

    current = seen.status.desired_replicas
    if current is None:
        current = (
            seen.deployment["spec"]["replicas"] if seen.deployment else autoscaling.min_replicas
        )
    # Without a plan, the engines' own limit on sequences is unknown, and so is their spare room.
    loads = list(seen.loads.values()) if running else []
    demand = Demand(loads, len(seen.scrape_errors), running.plan.max_num_seqs if running else 1)
    before = seen.status.scaling or ScalingStatus()
    scaling = decide_replicas(autoscaling, current, demand, before, seen.now)

    ignored = "spec.replicas and `kubectl scale` are ignored while spec.autoscaling is set."
    if seen.scrape_errors:
        pod, error = min(seen.scrape_errors.items())
        message = (
            f"Not scaling down while the load of {counted(len(seen.scrape_errors), 'replica')} is "
            f"unknown. Pod {pod}: {error}. The operator must reach /metrics on the engines' port. "
        )
        finding = Finding.problem(AUTOSCALING, "MetricsMissing", message + ignored)
    elif scaling.capped:
        message = f"The load needs more than maxReplicas, {autoscaling.max_replicas}. {ignored}"
        finding = Finding(AUTOSCALING, "True", "AtMaximum", message, warning=True)
    else:
        message = (
            f"Scaling between {autoscaling.min_replicas} and {autoscaling.max_replicas} replicas "
            f"on queue depth and KV occupancy. {ignored}"
        )
        finding = Finding(AUTOSCALING, "True", "Active", message)
    has_state = scaling.status != ScalingStatus()
    return Replicas(scaling.replicas, scaling.status if has_state else None, finding)


def _frozen(seen: Observation) -> Replicas:
    count = seen.deployment["spec"]["replicas"] if seen.deployment else 0
    if seen.resource.spec.autoscaling is None:
        return Replicas(count)
    # A lull cannot be vouched for across a pause.
    last = seen.status.scaling.last_decision if seen.status.scaling else None
    scaling = ScalingStatus(last_decision=last) if last else None
    return Replicas(count, scaling, replace(PAUSED, type=AUTOSCALING))
