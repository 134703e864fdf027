"""Whether stopping an old pod would make room for a new one. Otherwise it only costs a replica."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from ullage.api.base import Json
from ullage.api.pod_template import PodTemplate
from ullage.api.pool import GpuPool
from ullage.api.units import parse_quantity_millis
from ullage.controller.decide.observed import Children, replica_failure
from ullage.gpus.nodes import node_in_pool
from ullage.gpus.scheduling import scheduling_obstacle
from ullage.kube.pods import Pod
from ullage.manifests.names import ENGINE

_EXCEEDED_QUOTA = re.compile(
    r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)"
)


@dataclass(frozen=True)
class Room:
    """Where a group's pods may go, and what is there already."""

    pool: GpuPool
    placement: PodTemplate
    nodes: Sequence[Json]
    pod_specs_by_node: Mapping[str, Sequence[Json]]
    exclusive_claims: Mapping[str, str]


@dataclass(frozen=True)
class Wait:
    """A new pod waits for something that one old pod would free."""

    since: datetime
    needs: str


def wait_for_room(
    room: Room, new: list[Pod], old: list[Pod], children: Children, now: datetime
) -> Wait | None:
    # A pod that is draining will free its share without another being stopped.
    if any(pod.component == ENGINE and pod.is_draining(now) for pod in children.pods):
        return None
    placed = [pod for pod in old if pod.node_name]
    for pod in new:
        if not pod.started and (needs := _held_by(placed, pod, room)):
            return Wait(pod.created, needs)
    return _quota_wait(children.engine_deployment, old)


def requested_millis(pod_specs: Iterable[Json], kind: str = "requests") -> Counter[str]:
    """A request defaults to its limit."""
    total: Counter[str] = Counter()
    for spec in pod_specs:
        for container in spec["containers"]:
            resources = container.get("resources", {})
            amounts = resources.get("limits", {}) | resources.get(kind, {})
            total.update({name: parse_quantity_millis(text) for name, text in amounts.items()})
    return total


def _held_by(placed: list[Pod], pod: Pod, room: Room) -> str | None:
    if pod.node_name:
        # With several holders, stopping one of them would not release the claim.
        holders = [old for old in placed if room.exclusive_claims.keys() & set(old.claim_names)]
        return "its claim" if len(holders) == 1 and holders[0].node_name != pod.node_name else None
    cause = pod.unschedulable or ""
    short = sorted(set(re.findall(r"Insufficient ([\w./-]*\w)", cause)))
    contended = short or ["its claim"] * ("ReadWriteOncePod" in cause)
    contended = contended or ["a node"] * ("anti-affinity" in cause)
    nodes = {node["metadata"]["name"]: node for node in room.nodes if _admits(node, pod, room)}
    replaceable = any(
        _fits_in_place_of(other, pod, nodes[other.node_name], short, room)
        for other in placed
        if other.node_name in nodes
    )
    return " and ".join(contended) if contended and replaceable else None


def _admits(node: Json, pod: Pod, room: Room) -> bool:
    """Unlike the planner, this minds cordons and the other taints that come and go."""
    tolerated = {toleration.get("key") for toleration in pod.raw["spec"].get("tolerations", [])}
    repelled = None not in tolerated and any(
        taint["effect"] != "PreferNoSchedule" and taint["key"] not in tolerated
        for taint in node.get("spec", {}).get("taints", [])
    )
    obstacle = scheduling_obstacle(node, room.pool.resource_name, room.placement)
    return node_in_pool(node, room.pool) and not (repelled or obstacle)


def _fits_in_place_of(old: Pod, new: Pod, node: Json, short: list[str], room: Room) -> bool:
    freed, needed = requested_millis([old.raw["spec"]]), requested_millis([new.raw["spec"]])
    tenants = room.pod_specs_by_node.get(node["metadata"]["name"])
    taken = requested_millis(tenants or [old.raw["spec"]])
    for name in needed:
        spare = parse_quantity_millis(node["status"]["allocatable"].get(name, "0")) - taken[name]
        # Without sight of the other tenants, nothing that the scheduler lacks counts as spare.
        if tenants is None and name in short:
            spare = 0
        if needed[name] > freed[name] + max(0, spare):
            return False
    return True


def _quota_wait(deployment: Json | None, old: list[Pod]) -> Wait | None:
    failure = replica_failure(deployment) or {}
    exceeded = _EXCEEDED_QUOTA.search(failure.get("message", ""))
    if not (exceeded and old):
        return None
    requested, used, limited = (
        {name: parse_quantity_millis(text) for name, text in re.findall(r"([^=,]+)=([^,]+)", part)}
        for part in exceeded.groups()[1:]
    )
    for name, amount in requested.items():
        if used[name] - _quota_share_millis(old[0], name) + amount > limited[name]:
            return None
    return Wait(datetime.fromisoformat(failure["lastTransitionTime"]), f"quota {exceeded[1]}")


def _quota_share_millis(pod: Pod, name: str) -> int:
    if name in ("pods", "count/pods"):
        return parse_quantity_millis("1")
    kind = "limits" if name.startswith("limits.") else "requests"
    return requested_millis([pod.raw["spec"]], kind)[name.removeprefix(f"{kind}.")]
