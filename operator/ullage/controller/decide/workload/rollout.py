"""A rollout starts the new pod first, and stops an old one early only to make room."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from ullage.api.base import Json
from ullage.api.conditions import ConditionType, Reason
from ullage.api.spec import RolloutSpec
from ullage.api.units import counted, parse_duration_seconds
from ullage.controller.decide.conditions import Condition
from ullage.controller.decide.observed import Children
from ullage.controller.decide.workload.room import Room, Wait, wait_for_room
from ullage.kube.pods import Pod
from ullage.manifests.group import ReplicaGroup
from ullage.manifests.names import KEEP_AVAILABLE_ANNOTATION

_TYPE = ConditionType.ROLLED_OUT
_COMPLETE = Condition.true(_TYPE, Reason.COMPLETE, "The newest template has come up.")


@dataclass(frozen=True)
class Rollout:
    """How far the pods have moved to the first group."""

    updated: list[Pod]
    condition: Condition | None = None
    keep_available: int | None = None
    """Set while pods are replaced in place."""


def plan_rollout(
    group: ReplicaGroup,
    replicas: int,
    settings: RolloutSpec,
    children: Children,
    room: Room | None,
    was_complete: bool,
    now: datetime,
) -> Rollout:
    """Without `room` the Deployment is not being written, so the rollout is only described."""
    engines, live = (
        children.engines,
        children.engine_deployment if children.has_deployed(group) else None,
    )
    template = live["spec"]["template"] if live else group.template
    new = [pod for pod in engines if pod.matches(template)]
    old = [pod for pod in engines if pod not in new]
    if not old and (replicas == 0 or _has_come_up(new) or (live and was_complete)):
        return Rollout(new, _COMPLETE)

    failed = next((pod for pod in new if pod.crashing(now) or pod.cannot_start), None)
    wait = wait_for_room(room, new, old, children, now) if room and live and not failed else None
    kept = _replicas_to_keep(live, wait, settings, new, old, now)
    if failed:
        serving = counted(sum(pod.ready for pod in old), "old replica")
        message = f"Stopped at pod {failed.name}, which failed, with {serving} still serving."
        condition = Condition.problem(_TYPE, Reason.NEW_POD_FAILED, message)
    elif kept is not None:
        cost = "One replica at a time is down" if kept else "The model is down"
        message = f"No room is spare, so an old pod stops first. {cost} until the new pod is ready."
        condition = Condition.problem(_TYPE, Reason.REPLACING_IN_PLACE, message)
    elif wait:
        condition = _waiting(wait, settings, sum(pod.ready for pod in engines))
    else:
        message = f"{sum(pod.ready for pod in new)} of {replicas} replicas are updated and ready."
        condition = Condition.false(_TYPE, Reason.ROLLING_OUT, message)
    return Rollout(new, condition, kept)


def _has_come_up(new: list[Pod]) -> bool:
    """Pods without a node are the Scheduled condition's concern."""
    return any(pod.ready for pod in new) and all(pod.ready for pod in new if pod.node_name)


def _replicas_to_keep(
    live: Json | None,
    wait: Wait | None,
    settings: RolloutSpec,
    new: list[Pod],
    old: list[Pod],
    now: datetime,
) -> int | None:
    """How many must stay available while pods are replaced in place; None to keep surging.

    It is one less than the pods that have a node, not than the replicas, of which some may never
    get one. It is fixed at the switch: counting again while pods move would stop one too many.
    """
    if live is None or settings.strategy == "SurgeOnly":
        return None
    annotations = live["metadata"].get("annotations", {})
    if (kept := annotations.get(KEEP_AVAILABLE_ANNOTATION, "")).isdecimal():
        return int(kept)
    timeout = timedelta(seconds=parse_duration_seconds(settings.surge_timeout))
    # Old pods that serve nobody are not worth waiting for.
    if wait and (now - wait.since >= timeout or not any(pod.ready for pod in old)):
        return max(0, sum(bool(pod.node_name) for pod in old) + sum(pod.started for pod in new) - 1)
    return None


def _waiting(wait: Wait, settings: RolloutSpec, serving: int) -> Condition:
    if settings.strategy == "SurgeOnly":
        then = "Add room, or set spec.rollout.strategy to SurgeOrReplace."
    else:
        then = f"After {settings.surge_timeout} an old pod is stopped to make room"
        then += "." if serving > 1 else ", and the model will be down until the new pod is ready."
    message = f"The new pod needs {wait.needs}, which an old pod holds. {then}"
    return Condition.problem(_TYPE, Reason.WAITING_FOR_ROOM, message)
