"""A rollout starts the new pod first, and stops an old one early only to make room."""

from dataclasses import dataclass
from datetime import timedelta

from ullage.api.base import Json
from ullage.api.pool import GpuPool
from ullage.api.spec import RolloutSpec
from ullage.api.units import counted, parse_duration_seconds
from ullage.controller.findings import ROLLED_OUT, Finding
from ullage.controller.observation import Observation
from ullage.controller.room import Wait, wait_for_room
from ullage.kube.pods import Pod
from ullage.manifests.names import KEEP_AVAILABLE_ANNOTATION, TEMPLATE_ANNOTATION

_COMPLETE = Finding(ROLLED_OUT, "True", "Complete", "The newest template has come up.")


@dataclass(frozen=True)
class Rollout:
    updated: list[Pod]
    finding: Finding
    keep_available: int | None = None
    """Set while pods are replaced in place."""


def steer_rollout(
    seen: Observation, template: Json, replicas: int, pool: GpuPool | None
) -> Rollout:
    """Without a pool the Deployment is not being written, so the rollout is only described."""
    live = seen.deployment["spec"] if is_deployed(seen, template) and seen.deployment else None
    new = [pod for pod in seen.engines if pod.matches(live["template"] if live else template)]
    old = [pod for pod in seen.engines if pod not in new]
    if not old and (replicas == 0 or _has_come_up(new) or (live and _was_complete(seen))):
        return Rollout(new, _COMPLETE)

    rollout = seen.resource.spec.rollout
    failed = next((pod for pod in new if pod.crashing(seen.now) or pod.cannot_start), None)
    wait = wait_for_room(seen, new, old, pool) if pool and live and not failed else None
    kept = _replicas_to_keep(live, wait, rollout, old, seen)
    if failed:
        serving = counted(sum(pod.ready for pod in old), "old replica")
        message = f"Stopped at pod {failed.name}, which failed, with {serving} still serving."
        finding = Finding.problem(ROLLED_OUT, "NewPodFailed", message)
    elif kept is not None:
        cost = "One replica at a time is down" if kept else "The model is down"
        message = f"No room is spare, so an old pod stops first. {cost} until the new pod is ready."
        finding = Finding.problem(ROLLED_OUT, "ReplacingInPlace", message)
    elif wait:
        finding = _waiting(wait, rollout, sum(pod.ready for pod in seen.engines))
    else:
        message = f"{sum(pod.ready for pod in new)} of {replicas} replicas are updated and ready."
        finding = Finding(ROLLED_OUT, "False", "RollingOut", message)
    return Rollout(new, finding, kept)


def is_deployed(seen: Observation, template: Json) -> bool:
    live = seen.deployment
    return live is not None and template_digest(live["spec"]["template"]) == template_digest(
        template
    )


def template_digest(template: Json) -> str:
    return str(template["metadata"].get("annotations", {}).get(TEMPLATE_ANNOTATION, ""))


def _has_come_up(new: list[Pod]) -> bool:
    """Pods without a node are the Scheduled condition's concern."""
    return any(pod.ready for pod in new) and all(pod.ready for pod in new if pod.node_name)


def _was_complete(seen: Observation) -> bool:
    before = seen.status.condition(ROLLED_OUT)
    return before is not None and before.status == "True"


def _replicas_to_keep(
    live: Json | None, wait: Wait | None, rollout: RolloutSpec, old: list[Pod], seen: Observation
) -> int | None:
    """How many must stay available while pods are replaced in place; None to keep surging.

    It is one less than the pods that have a node, not than the replicas, of which some may never
    get one. It is fixed at the switch: counting again while pods move would stop one too many.
    """
    if live is None or rollout.strategy == "SurgeOnly":
        return None
    annotations = (seen.deployment or {})["metadata"].get("annotations", {})
    if (kept := annotations.get(KEEP_AVAILABLE_ANNOTATION, "")).isdecimal():
        return int(kept)
    patience = timedelta(seconds=parse_duration_seconds(rollout.surge_timeout))
    # Old pods that serve nobody are not worth waiting for.
    if wait and (seen.now - wait.since >= patience or not any(pod.ready for pod in old)):
        return max(
            0, sum(bool(pod.node_name if pod in old else pod.started) for pod in seen.engines) - 1
        )
    return None


def _waiting(wait: Wait, rollout: RolloutSpec, serving: int) -> Finding:
    if rollout.strategy == "SurgeOnly":
        then = "Add room, or set spec.rollout.strategy to SurgeOrReplace."
    else:
        then = f"After {rollout.surge_timeout} an old pod is stopped to make room"
        then += "." if serving > 1 else ", and the model will be down until the new pod is ready."
    message = f"The new pod needs {wait.needs}, which an old pod holds. {then}"
    return Finding.problem(ROLLED_OUT, "WaitingForRoom", message)
