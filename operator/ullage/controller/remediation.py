"""Whether a memory failure calls for a change to the plan, and which."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from ullage.api.diagnosis import NOT_ABOUT_MEMORY
from ullage.api.failure import Crash, Failure
from ullage.api.remediation import Remedy
from ullage.api.status import Commitment
from ullage.api.units import counted, parse_quantity_millis
from ullage.controller.failures import Failures
from ullage.controller.findings import REMEDIATION, Finding
from ullage.controller.observation import Observation
from ullage.controller.planning import REPLAN_HINT
from ullage.kube.pods import Pod
from ullage.remedies.alternatives import spec_choices
from ullage.remedies.choice import Situation, choose_remedy

_RECENT = timedelta(hours=1)
_LONGEST_WAIT_FOR_A_START = timedelta(minutes=30)
# These strike a replica that has served, so one of them may be chance.
_WHILE_SERVING = ("runtime", "host_memory")


@dataclass(frozen=True)
class Mending:
    commitment: Commitment
    finding: Finding | None


def mend(
    seen: Observation, running: Commitment, failures: Failures, peers: Sequence[Pod]
) -> Mending:
    """`peers` run `running`'s template. A remedy replaces them all, so it needs good grounds."""
    failure, settings = failures.last, seen.resource.spec.remediation
    failed = next((pod for pod in peers if failure and pod.name == failure.pod), None)
    if not (failure and failed) or failure.phase in NOT_ABOUT_MEMORY:
        return Mending(running, _applied(running))
    if seen.now - failure.time > _RECENT and failed.ready:
        return Mending(running, _applied(running))

    def leave(reason: str, why: str) -> Mending:
        message = f"Pod {failure.pod} ran out of memory ({failure.phase}). {why}"
        return Mending(running, Finding.problem(REMEDIATION, reason, message))

    if doubt := _doubt(failure, failures.crashes, peers, seen.now):
        return leave(*doubt)
    in_the_spec = spec_choices(seen.resource.spec, failure)
    choices = " ".join([in_the_spec, "The diagnosis advises:", *failure.remedies])
    if not settings.enabled or seen.resource.spec.paused:
        return leave("RemediationOff", f"Ullage changes nothing by itself here. {choices}")
    attempts = running.pinned.remedies or []
    if len(attempts) >= settings.max_attempts:
        spent = f"{counted(len(attempts), 'change')} did not help"
        return leave("NoLeverLeft", f"{spent}; remediation.maxAttempts allows no more. {choices}")
    change = choose_remedy(_situation(seen, running, failure, failed))
    if isinstance(change, str):
        return leave("NoLeverLeft", f"{change} {choices}")

    remedy = Remedy(
        time=seen.now.replace(microsecond=0),
        phase=failure.phase,
        lever=change.lever,
        value=change.value,
        message=f"After running out of memory ({failure.phase}), {change.words}.",
    )
    pinned = running.pinned.model_copy(update={"remedies": [*attempts, remedy]})
    mended = running.model_copy(update={"plan": change.plan, "pinned": pinned})
    return Mending(mended, _applied(mended))


def _doubt(
    failure: Failure, crashes: Sequence[Crash], peers: Sequence[Pod], now: datetime
) -> tuple[str, str] | None:
    """Why the plan may not be at fault."""
    names = {pod.name for pod in peers}
    alike = [
        crash
        for crash in crashes
        if crash.pod in names
        and crash.phase == failure.phase
        and failure.time - crash.time <= _RECENT
    ]
    struck_pods, struck_nodes = {each.pod for each in alike}, {each.node for each in alike}
    spared = [pod for pod in peers if pod.ready and pod.name not in struck_pods]
    if len(alike) < 2 and (spared or failure.phase in _WHILE_SERVING):
        return "StrayCrash", "Once may be chance, so nothing is changed unless it happens again."
    elsewhere = any(pod.node_name not in struck_nodes for pod in spared)
    if spared and (len(struck_pods) == 1 or (len(struck_nodes) == 1 and elsewhere)):
        return "SuspectNode", (
            "Other replicas run the same plan well, so they are not restarted. Look for another "
            f"process on the GPUs of node {failure.node}, or cordon it and delete the pod."
        )
    # A bad node fails a start in seconds, long before the good ones can show that the plan works.
    if len(struck_nodes) == 1 and any(
        _is_starting(pod, now) and pod.node_name not in struck_nodes for pod in peers
    ):
        return "SuspectNode", (
            f"Only node {failure.node} has failed so far, so nothing is changed while replicas "
            "on other nodes are starting."
        )
    return None


def _is_starting(pod: Pod, now: datetime) -> bool:
    is_young = now - (pod.scheduled_at or pod.created) < _LONGEST_WAIT_FOR_A_START
    return bool(pod.node_name) and is_young and not (pod.ready or pod.last_exit or pod.cannot_start)


def _applied(running: Commitment) -> Finding | None:
    if not (remedies := running.pinned.remedies):
        return None
    message = " ".join(remedy.message for remedy in remedies) + f" To undo that, {REPLAN_HINT}."
    return Finding(REMEDIATION, "True", "Remedied", message)


def _situation(seen: Observation, running: Commitment, failure: Failure, pod: Pod) -> Situation:
    node = next(
        (each for each in seen.inventory.nodes if each["metadata"]["name"] == pod.node_name), {}
    )
    allocatable = node.get("status", {}).get("allocatable", {}).get("memory")
    limits = seen.resource.spec.pod_template.to_json().get("resources", {}).get("limits", {})
    return Situation(
        spec=seen.resource.spec,
        running=running,
        diagnosis=failure,
        host_memory_bytes=pod.memory_bytes,
        has_default_limit=pod.has_memory_limit and "memory" not in limits,
        node_memory_bytes=parse_quantity_millis(allocatable) // 1000 if allocatable else None,
        measured=seen.status.measured,
    )
