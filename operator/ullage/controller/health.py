"""What the pods show: Scheduled, Available and Ready."""

from collections.abc import Sequence

from ullage.api.status import Commitment
from ullage.api.units import counted
from ullage.controller.findings import AVAILABLE, READY, SCHEDULED, Finding
from ullage.controller.observation import Observation
from ullage.controller.planning import REPLAN_HINT
from ullage.controller.pods import Pod
from ullage.gpus.nodes import node_in_pool


def available(seen: Observation) -> Finding:
    if serving := sum(pod.ready for pod in seen.engines):
        message = f"Requests are served by {counted(serving, 'replica')}."
        return Finding(AVAILABLE, "True", "Serving", message)
    return Finding(AVAILABLE, "False", "NoReplicaReady", "No replica serves requests.")


def scheduled(seen: Observation, running: Commitment | None) -> Finding:
    for condition in (seen.deployment or {}).get("status", {}).get("conditions", []):
        if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
            message = f"The cluster refuses the engine's pods: {condition.get('message')}"
            return Finding.problem(SCHEDULED, "PodsRefused", message)
    pending = [pod for pod in seen.engines if pod.unschedulable is not None]
    if not pending:
        return Finding(SCHEDULED, "True", "NonePending", "No pod waits for a node.")
    if running and not any(node_in_pool(node, running.pinned.pool) for node in seen.nodes):
        message = (
            f"The plan is pinned to {running.pinned.pool.product}, and no such node exists now. "
            f"Add one, or {REPLAN_HINT} to plan for the nodes that do."
        )
        return Finding.problem(SCHEDULED, "NoGpuNodes", message)
    message = f"No node has room for {counted(len(pending), 'pod')}: {pending[0].unschedulable}"
    return Finding.problem(SCHEDULED, "Unschedulable", message)


def ready(
    seen: Observation,
    blocker: Finding | None,
    updated: Sequence[Pod],
    replicas: int,
    hindrances: Sequence[Finding],
) -> Finding:
    """True when the current spec is served and none of its engines keeps failing."""
    serving = sum(pod.ready for pod in seen.engines)
    if blocker:
        note = f" The earlier spec is still served by {counted(serving, 'replica')}."
        message = blocker.message + (note if serving else "")
        return Finding(READY, "False", blocker.reason, message, blocker.warning)
    if replicas == 0:
        return Finding(READY, "False", "ScaledToZero", "spec.replicas is 0.")
    if failure := _pod_failure(seen, updated):
        return failure
    if any(pod.ready for pod in updated):
        return Finding(READY, "True", "Serving", f"{serving} of {replicas} replicas are serving.")
    if hindrance := next((finding for finding in hindrances if finding.warning), None):
        return Finding.problem(READY, hindrance.reason, hindrance.message)
    return Finding(READY, "False", "Starting", "The engine is starting and loading the model.")


def _pod_failure(seen: Observation, pods: Sequence[Pod]) -> Finding | None:
    """The engine's log is not quoted: it may hold a prompt."""
    namespace = seen.resource.metadata.namespace
    for pod in pods:
        if pod.crashing(seen.now) and (last_exit := pod.last_exit):
            logs = f"`kubectl logs --previous -n {namespace} {pod.name}`"
            if last_exit.get("reason") == "OOMKilled":
                message = (
                    f"The engine in pod {pod.name} was killed for lack of host memory. Raise the "
                    f"memory in spec.podTemplate.resources. See {logs}."
                )
                return Finding.problem(READY, "HostOutOfMemory", message)
            code = last_exit.get("exitCode")
            message = f"The engine in pod {pod.name} exits with code {code}. See {logs}."
            return Finding.problem(READY, "EngineCrashing", message)
    stuck = next((pod for pod in pods if pod.cannot_start), None)
    if stuck and not any(pod.ready for pod in pods):
        # The kubelet alternates between two reasons for one failure to pull.
        cause = stuck.waiting.get("message") or stuck.waiting["reason"]
        return Finding.problem(READY, "PodCannotStart", f"Pod {stuck.name} cannot start: {cause}")
    return None
