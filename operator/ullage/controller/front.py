"""What stands in front of the engines: the gateway, its Service and the NetworkPolicy."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from ullage.api.base import Json
from ullage.api.status import Commitment
from ullage.controller.findings import GATEWAY_READY, Finding
from ullage.controller.health import pods_refused
from ullage.controller.observation import Observation
from ullage.kube.pods import Pod
from ullage.manifests.children import front_service
from ullage.manifests.gateway import gateway_objects, network_policy
from ullage.manifests.gateway_pod import gateway_pod, secrets_by_flag
from ullage.manifests.installation import Installation
from ullage.manifests.names import COMPONENT_LABEL, ENGINE, GATEWAY

_MOUNT_AND_PULL = timedelta(minutes=1)


@dataclass(frozen=True)
class Front:
    objects: list[Json]
    reachable: bool
    """Whether the Service leads anywhere."""
    finding: Finding | None = None


def arrange_front(
    seen: Observation, running: Commitment | None, installation: Installation
) -> Front:
    resource, gateway = seen.resource, seen.resource.spec.gateway
    if not gateway.enabled:
        return Front([front_service(resource, ENGINE)], reachable=True)
    template = gateway_pod(resource, running.plan.max_num_seqs if running else None, installation)
    objects, finding = gateway_objects(resource, template), _gateway_ready(seen, template)
    any_ready = any(pod.ready for pod in seen.gateways)
    # Turning the gateway on must not stop a model that serves.
    if _leads_to_engines(seen) and not any_ready:
        return Front([*objects, front_service(resource, ENGINE)], True, finding)
    if gateway.network_policy.enabled:
        objects.append(network_policy(resource, installation))
    return Front([front_service(resource, GATEWAY), *objects], any_ready, finding)


def _leads_to_engines(seen: Observation) -> bool:
    service = seen.children.get(("Service", seen.resource.metadata.name))
    return bool(service and service["spec"].get("selector", {}).get(COMPONENT_LABEL) == ENGINE)


def _gateway_ready(seen: Observation, template: Json) -> Finding:
    """Pods with older settings do not count: they may lack the keys that were just declared."""
    updated = [pod for pod in seen.gateways if pod.matches(template)]
    serving = [pod for pod in updated if pod.ready]
    for pod in serving:
        if (report := seen.gateway_reports.get(pod.name)) and report.problem:
            message = f"Pod {pod.name} serves, and reports: {report.problem}"
            return Finding(GATEWAY_READY, "True", "GatewayDegraded", message, warning=True)
    if serving:
        message = f"{len(serving)} of {seen.resource.spec.gateway.replicas} pods are serving."
        return Finding(GATEWAY_READY, "True", "Serving", message)
    outdated = any(pod.ready for pod in seen.gateways) or _leads_to_engines(seen)
    note = " Meanwhile requests are served with the earlier settings." if outdated else ""
    if cause := _why_not_starting(seen, updated):
        return Finding.problem(GATEWAY_READY, "GatewayCannotStart", cause + note)
    return Finding(GATEWAY_READY, "False", "GatewayStarting", "The gateway is starting." + note)


def _why_not_starting(seen: Observation, pods: Sequence[Pod]) -> str | None:
    if refusal := pods_refused(seen.own_deployment(GATEWAY)):
        return f"The cluster refuses the gateway's pods: {refusal}"
    namespace = seen.resource.metadata.namespace
    for pod in pods:
        if pod.unschedulable is not None:
            return (
                f"No node takes pod {pod.name}: {pod.unschedulable} See spec.gateway.tolerations, "
                "nodeSelector and resources."
            )
        if pod.cannot_start:
            return f"Pod {pod.name} cannot start: {pod.waiting_cause}"
        if pod.crashing(seen.now):
            return f"Pod {pod.name} exits. See `kubectl logs --previous -n {namespace} {pod.name}`."
        if pod.waiting and seen.now - pod.created >= _MOUNT_AND_PULL:
            needed = [
                f"Secret {name}" + (f" with the entry {entry}" if entry else "")
                for name, entry in secrets_by_flag(seen.resource.spec).values()
            ]
            needs = " and ".join([*needed, "its image"])
            return f"Pod {pod.name} has not started in a minute. It needs {needs}."
    return None
