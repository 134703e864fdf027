"""Whether stopping an old pod would make room for a new one. Otherwise it only costs a replica."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from ullage.api.base import Json
from ullage.api.pool import GpuPool
from ullage.api.units import parse_quantity_millis
from ullage.controller.observation import Observation
from ullage.controller.pods import Pod
from ullage.controller.storage import exclusive_claims
from ullage.gpus.nodes import node_in_pool
from ullage.manifests.names import ENGINE


@dataclass(frozen=True)
class Wait:
    """A new pod waits for something that one old pod would free."""

    since: datetime
    needs: str


def wait_for_room(
    seen: Observation, template: Json, new: list[Pod], old: list[Pod], pool: GpuPool
) -> Wait | None:
    # A pod that is draining will free its share without another being stopped.
    if any(pod.component == ENGINE and pod.stopping for pod in seen.pods):
        return None
    placed = [pod for pod in old if pod.node_name]
    for pod in new:
        if not pod.started and (needs := _held_by(placed, pod, seen, pool)):
            return Wait(pod.created, needs)
    return _quota_wait(seen, template, old)


def requested_millis(pod_specs: Iterable[Json]) -> Counter[str]:
    """A request defaults to its limit."""
    total: Counter[str] = Counter()
    for spec in pod_specs:
        for container in spec["containers"]:
            resources = container.get("resources", {})
            amounts = resources.get("limits", {}) | resources.get("requests", {})
            total.update({name: parse_quantity_millis(text) for name, text in amounts.items()})
    return total


def _held_by(placed: list[Pod], pod: Pod, seen: Observation, pool: GpuPool) -> str | None:
    if pod.node_name:
        held = {claim for other in placed for claim in other.claim_names}
        elsewhere = all(other.node_name != pod.node_name for other in placed)
        claims = sorted(exclusive_claims(seen).keys() & held)
        return f"claim {claims[0]}" if claims and elsewhere else None
    cause = pod.unschedulable or ""
    short = sorted(set(re.findall(r"Insufficient ([\w./-]*\w)", cause)))
    contended = short or ["its claim"] * ("ReadWriteOncePod" in cause)
    contended = contended or ["a node"] * ("anti-affinity" in cause)
    nodes = {node["metadata"]["name"]: node for node in seen.nodes if node_in_pool(node, pool)}
    replaceable = any(
        _fits_in_place_of(other, pod, nodes[other.node_name], short, seen)
        for other in placed
        if other.node_name in nodes
    )
    return " and ".join(contended) if contended and replaceable else None


def _fits_in_place_of(old: Pod, new: Pod, node: Json, short: list[str], seen: Observation) -> bool:
    freed, needed = requested_millis([old.raw["spec"]]), requested_millis([new.raw["spec"]])
    tenants = seen.pod_specs_by_node.get(node["metadata"]["name"])
    taken = requested_millis(tenants or [old.raw["spec"]])
    for name, text in node["status"]["allocatable"].items():
        spare = parse_quantity_millis(text) - taken[name]
        # Without sight of the other tenants, nothing that the scheduler lacks counts as spare.
        if tenants is None and name in short:
            spare = 0
        if needed[name] > freed[name] + max(0, spare):
            return False
    return True


def _quota_wait(seen: Observation, template: Json, old: list[Pod]) -> Wait | None:
    failure = seen.deployment_condition("ReplicaFailure")
    exceeded = re.search(r"exceeded quota: (\S+), requested: (\S+)", failure.get("message", ""))
    if not (exceeded and old and failure["status"] == "True"):
        return None
    names = re.findall(r"(?:requests\.|limits\.)?([^=,]+)=", exceeded[2])
    freed, needed = requested_millis([old[0].raw["spec"]]), requested_millis([template["spec"]])
    if any(needed[name] > freed[name] for name in names):
        return None
    return Wait(datetime.fromisoformat(failure["lastTransitionTime"]), f"quota {exceeded[1]}")
