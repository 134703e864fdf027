"""A rollout starts the new pod first, and stops an old one early only to make room."""

from dataclasses import dataclass
from datetime import timedelta

from ullage.api.base import Json
from ullage.api.status import Commitment
from ullage.api.units import counted, parse_duration_seconds
from ullage.controller.findings import ROLLED_OUT, Finding
from ullage.controller.observation import Observation
from ullage.controller.pods import Pod
from ullage.controller.storage import exclusive_claims
from ullage.gpus.nodes import node_in_pool
from ullage.manifests.names import ENGINE, TEMPLATE_ANNOTATION


@dataclass(frozen=True)
class Rollout:
    in_place: bool
    updated: list[Pod]
    finding: Finding


def steer_rollout(
    seen: Observation, template: Json, replicas: int, commitment: Commitment | None
) -> Rollout:
    live = seen.deployment["spec"] if seen.deployment else None
    if live and _digest_of(live["template"]) != _digest_of(template):
        live = None
    new = [pod for pod in seen.engines if pod.matches(live["template"] if live else template)]
    old = [pod for pod in seen.engines if pod not in new]
    if not old:
        return Rollout(False, new, Finding(ROLLED_OUT, "True", "Complete", "No old pod is left."))

    rollout = seen.resource.spec.rollout
    may_replace = rollout.strategy == "SurgeOrReplace"
    blocked = [pod for pod in new if commitment and _waits_for(pod, old, seen, commitment)]
    patience = timedelta(seconds=parse_duration_seconds(rollout.surge_timeout))
    # Old pods that serve nobody are not worth waiting for.
    overdue = any(seen.now - pod.created >= patience or not _serves(old) for pod in blocked)
    already = live is not None and live["strategy"].get("rollingUpdate", {}).get("maxSurge") == 0
    failed = next((pod for pod in new if pod.crashing(seen.now) or pod.cannot_start), None)
    in_place = may_replace and (already or (overdue and not failed))

    if failed:
        serving = counted(sum(pod.ready for pod in old), "old replica")
        message = f"Stopped at pod {failed.name}, which failed, with {serving} still serving."
        finding = Finding.problem(ROLLED_OUT, "NewPodFailed", message)
    elif in_place:
        cost = "The model is down" if replicas == 1 else "One replica at a time is down"
        message = f"No room is spare, so an old pod stops first. {cost} until the new pod is ready."
        finding = Finding.problem(ROLLED_OUT, "ReplacingInPlace", message)
    elif blocked:
        then = (
            f"After {rollout.surge_timeout} an old pod is stopped to make room"
            + (", and the model will be down until the new pod is ready." if replicas == 1 else ".")
            if may_replace
            else "Add a GPU, or set spec.rollout.strategy to SurgeOrReplace."
        )
        message = f"Pod {blocked[0].name} needs a GPU or a claim that an old pod holds. {then}"
        finding = Finding.problem(ROLLED_OUT, "WaitingForRoom", message)
    else:
        message = f"{sum(pod.ready for pod in new)} of {replicas} replicas are updated and ready."
        finding = Finding(ROLLED_OUT, "False", "RollingOut", message)
    return Rollout(in_place, new, finding)


def _waits_for(pod: Pod, old: list[Pod], seen: Observation, commitment: Commitment) -> bool:
    """Whether stopping an old pod would let this one start. Otherwise it only costs a replica."""
    if pod.started or any(other.component == ENGINE and other.stopping for other in seen.pods):
        return False
    old_nodes = {other.node_name for other in old if other.node_name}
    exclusive = exclusive_claims(seen).keys() & {name for o in old for name in _claims_of(o)}
    if pod.node_name:
        return bool(exclusive and old_nodes) and pod.node_name not in old_nodes
    if (cause := pod.unschedulable) is None:
        return False
    pool = commitment.pinned.pool
    usable = (node["metadata"]["name"] for node in seen.nodes if node_in_pool(node, pool))
    contended = "Insufficient" in cause or "anti-affinity" in cause
    return "ReadWriteOncePod" in cause or (contended and not old_nodes.isdisjoint(usable))


def _claims_of(pod: Pod) -> list[str]:
    sources = (volume.get("persistentVolumeClaim") for volume in pod.raw["spec"].get("volumes", []))
    return [source["claimName"] for source in sources if source]


def _serves(pods: list[Pod]) -> bool:
    return any(pod.ready for pod in pods)


def _digest_of(template: Json) -> object:
    return template["metadata"].get("annotations", {}).get(TEMPLATE_ANNOTATION)
