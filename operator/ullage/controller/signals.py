"""An observation, in the terms of the scaling policy."""

from ullage.api.status import Commitment
from ullage.controller.observation import Observation
from ullage.kube.pods import Pod
from ullage.manifests.names import TEMPLATE_ANNOTATION
from ullage.scaling.signals import Capacity, Phase, ReplicaState, Signals


def scaling_signals(seen: Observation, running: Commitment | None) -> Signals:
    measured, plan = seen.status.measured, running.plan if running else None
    planned_tokens = plan.kv_cache_tokens if plan else 0
    new = Capacity(
        cache_tokens=(measured and measured.kv_cache_tokens) or planned_tokens,
        max_num_seqs=plan.max_num_seqs if plan else 1,
    )
    return Signals(
        now=seen.now,
        replicas=[_state(seen, pod, new) for pod in seen.engines],
        new_capacity=new,
        start_up_seconds=measured.start_up_seconds if measured else None,
        gateways={name: report.demand for name, report in seen.gateway_reports.items()},
        silent_gateways=silent_gateways(seen),
        template=_serving_template(seen),
    )


def silent_gateways(seen: Observation) -> int:
    """With no gateway pod up, engines that look idle say nothing of the demand."""
    is_cut_off = seen.resource.spec.gateway.enabled and not seen.gateway_reports
    return max(len(seen.gateway_errors), is_cut_off)


def _serving_template(seen: Observation) -> str | None:
    """The Deployment's, once a pod of it serves."""
    metadata = seen.deployment["spec"]["template"]["metadata"] if seen.deployment else {}
    wanted: str | None = metadata.get("annotations", {}).get(TEMPLATE_ANNOTATION)
    serving = {pod.annotation(TEMPLATE_ANNOTATION) for pod in seen.engines if pod.loaded}
    return wanted if wanted in serving else None


def _state(seen: Observation, pod: Pod, new: Capacity) -> ReplicaState:
    """In a rollout each pod counts with its own flags and its own cache."""
    load, sequences = seen.loads.get(pod.name), pod.flag("max-num-seqs") or ""
    capacity = Capacity(
        cache_tokens=(load and load.cache_tokens) or new.cache_tokens,
        max_num_seqs=int(sequences) if sequences.isdecimal() else new.max_num_seqs,
    )
    age_seconds = max(0.0, (seen.now - pod.created).total_seconds())
    template = pod.annotation(TEMPLATE_ANNOTATION)
    return ReplicaState(pod.name, _phase(seen, pod), age_seconds, capacity, load, template)


def _phase(seen: Observation, pod: Pod) -> Phase:
    if pod.unschedulable is not None:
        return Phase.UNSCHEDULABLE
    if pod.loaded:
        return Phase.SERVING
    return Phase.FAILING if pod.crashing(seen.now) or pod.cannot_start else Phase.LOADING
