"""What the pods show: Scheduled, Available and Ready."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from ullage.api.base import Json
from ullage.api.diagnosis import NOT_ABOUT_MEMORY
from ullage.api.failure import Failure
from ullage.api.status import Commitment
from ullage.api.units import counted
from ullage.controller.findings import AVAILABLE, READY, SCHEDULED, Finding
from ullage.controller.observation import Observation, condition_of
from ullage.controller.planning import REPLAN_HINT
from ullage.gpus.nodes import node_in_pool
from ullage.kube.pods import Pod

_MOUNT_AND_PULL = timedelta(minutes=20)
_REASON_BY_PHASE = {"host_memory": "HostOutOfMemory"} | dict.fromkeys(
    NOT_ABOUT_MEMORY, "EngineCrashing"
)


def available(seen: Observation, reachable: bool) -> Finding:
    serving = sum(pod.ready for pod in seen.engines)
    stuck = (
        p.unschedulable is not None or p.cannot_start or p.crashing(seen.now) for p in seen.engines
    )
    if not serving and reachable and seen.resource.spec.may_sleep and not any(stuck):
        return Finding(AVAILABLE, "True", "OnDemand", "Requests are held while the model wakes.")
    if not serving:
        return Finding(AVAILABLE, "False", "NoReplicaReady", "No replica serves requests.")
    if not reachable:
        return Finding(AVAILABLE, "False", "NoGatewayReady", "No gateway pod serves requests.")
    message = f"Requests are served by {counted(serving, 'replica')}."
    return Finding(AVAILABLE, "True", "Serving", message)


def pods_refused(deployment: Json | None) -> str | None:
    """Why the API server takes none of its pods, as with a quota."""
    failure = condition_of(deployment, "ReplicaFailure")
    if failure.get("status") != "True":
        return None
    # Each attempt names another pod, which would rewrite status every time.
    return re.sub(r'pods "\S+" is ', "", str(failure.get("message")))


def scheduled(seen: Observation, running: Commitment | None) -> Finding:
    if refusal := pods_refused(seen.deployment):
        message = f"The cluster refuses the engine's pods: {refusal}"
        return Finding.problem(SCHEDULED, "PodsRefused", message)
    pending = [pod for pod in seen.engines if pod.unschedulable is not None]
    if not pending:
        return Finding(SCHEDULED, "True", "NonePending", "No pod waits for a node.")
    if running and not any(
        node_in_pool(node, running.pinned.pool) for node in seen.inventory.nodes
    ):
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
    gateway: Finding | None,
    last_failure: Failure | None,
) -> Finding:
    """True when the current spec is served and none of its engines keeps failing."""
    serving = sum(pod.ready for pod in seen.engines)
    if blocker:
        note = f" The earlier spec is still served by {counted(serving, 'replica')}."
        message = blocker.message + (note if serving else "")
        return Finding(READY, "False", blocker.reason, message, blocker.warning)
    no_gateway = replace(gateway, type=READY) if gateway and gateway.status != "True" else None
    if replicas == 0 and seen.resource.spec.may_sleep:
        return no_gateway or Finding(READY, "True", "Asleep", "The next request wakes the model.")
    if replicas == 0:
        return Finding(READY, "False", "ScaledToZero", "spec.replicas is 0.")
    if failure := _pod_failure(seen, updated, last_failure):
        return failure
    if any(pod.ready for pod in updated):
        message = f"{serving} of {replicas} replicas are serving."
        return no_gateway or Finding(READY, "True", "Serving", message)
    if stall := _stall(seen, updated):
        return stall
    if hindrance := next((finding for finding in hindrances if finding.warning), None):
        return Finding.problem(READY, hindrance.reason, hindrance.message)
    return Finding(READY, "False", "Starting", "The engine is starting and loading the model.")


def _stall(seen: Observation, pods: Sequence[Pod]) -> Finding | None:
    """Failures that leave no trace in the state of a live container."""
    for pod in pods:
        if pod.waiting and not pod.started and seen.now - pod.created >= _MOUNT_AND_PULL:
            message = (
                f"Pod {pod.name} has not started in 20 minutes. `kubectl describe pod {pod.name}` "
                "shows whether it waits for a volume or its image."
            )
            return Finding.problem(READY, "PodCannotStart", message)
    template = seen.deployment["spec"]["template"] if seen.deployment else None
    lost = [pod for pod in seen.pods if template and pod.failure and pod.matches(template)]
    if lost:
        last = max(lost, key=lambda pod: pod.created)
        message = f"The node gave up pod {last.name}, and no other is ready yet. {last.failure}"
        return Finding.problem(READY, "PodFailed", message)
    return None


def _pod_failure(seen: Observation, pods: Sequence[Pod], last: Failure | None) -> Finding | None:
    crashing = [pod for pod in pods if pod.crashing(seen.now)]
    if last and any(pod.name == last.pod for pod in crashing):
        reason = _REASON_BY_PHASE.get(last.phase, "GpuOutOfMemory")
        message = (
            f"The engine in pod {last.pod} exits with code {last.exit_code}. {last.cause} See "
            f"status.lastFailure, and {_logs_command(seen, last.pod)}."
        )
        return Finding.problem(READY, reason, message)
    for pod in crashing:
        ended = pod.last_exit or {}
        reason = "HostOutOfMemory" if ended.get("reason") == "OOMKilled" else "EngineCrashing"
        message = (
            f"The engine in pod {pod.name} exits with code {ended.get('exitCode')}. See "
            f"{_logs_command(seen, pod.name)}."
        )
        return Finding.problem(READY, reason, message)
    stuck = next((pod for pod in pods if pod.cannot_start), None)
    if stuck and not any(pod.ready for pod in pods):
        message = f"Pod {stuck.name} cannot start: {stuck.waiting_cause}"
        return Finding.problem(READY, "PodCannotStart", message)
    return None


def _logs_command(seen: Observation, pod: str) -> str:
    return f"`kubectl logs --previous -n {seen.resource.metadata.namespace} {pod}`"
