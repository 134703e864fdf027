"""Whether the reserve really stays free on the engines' GPUs and, if not, who took it. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from ullage.api.gpu_report import Gpu, GpuMemory, GpuReport
from ullage.api.plan import RESERVE_HELD_SHARE, Plan
from ullage.api.status import Commitment, Condition
from ullage.api.units import MIB, counted, format_size, parse_size_bytes
from ullage.controller.findings import RESERVE_HELD, Finding
from ullage.controller.observation import Observation
from ullage.controller.tenants import (
    Tenant,
    bytes_beyond_their_share,
    in_words,
    other_tenants,
    others_share_bytes,
)
from ullage.kube.pods import Pod

# Shares of the reserve. The gap between them and the wait keep the condition from flapping.
_LOST_BELOW, _REGAINED_AT = RESERVE_HELD_SHARE, 0.9
_LEAST_TIME_LOST = timedelta(minutes=1)
_SAME_FIGURE_BYTES = 512 * MIB
_NEWS_BYTES = 128 * MIB
_SIZE = re.compile(r"[0-9][0-9,]*(?:\.[0-9]+)? [KMG]iB")


@dataclass(frozen=True)
class _Use:
    """One GPU of one engine."""

    pod: Pod
    gpu: Gpu
    memory: GpuMemory
    tenants: Sequence[Tenant]

    @property
    def own_bytes(self) -> int | None:
        return (self.memory.pod_bytes or {}).get(self.pod.uid)

    @property
    def place(self) -> str:
        return f"{self.gpu.label} of pod {self.pod.name} on node {self.pod.node_name}"

    def room_bytes(self, plan: Plan) -> int:
        """What is free beyond a pod's share is its neighbours' to take."""
        if not others_share_bytes(plan) or self.own_bytes is None:
            return self.memory.free_bytes
        return max(0, min(self.memory.free_bytes, plan.gpu.memory_bytes - self.own_bytes))


def reserve_finding(
    seen: Observation, running: Commitment, engines: Sequence[Pod]
) -> Finding | None:
    """`engines` run `running`'s plan."""
    serving = [pod for pod in engines if pod.ready]
    if seen.agents is None or running.pinned.pool.is_amd or not serving:
        return None
    plan, before = running.plan, seen.status.condition(RESERVE_HELD)
    readings = [_read(seen, pod, plan) for pod in serving]
    if None in readings and before:
        return _as_it_was(before)
    uses = [use for reading in readings if isinstance(reading, list) for use in reading]
    declared_bytes = int(plan.gpu.memory_bytes * seen.resource.spec.gpu.reserve_percent / 100)
    reserve_bytes = max(0, min(declared_bytes, plan.budget.reserve_bytes))
    lost_since = before.last_transition_time if before and before.status == "False" else None
    least_bytes = reserve_bytes * (_REGAINED_AT if lost_since else _LOST_BELOW)
    if short := [use for use in uses if use.room_bytes(plan) < least_bytes]:
        return _damped(_lost(short, plan, reserve_bytes), before)
    if before and lost_since and seen.now - lost_since < _LEAST_TIME_LOST:
        return _as_it_was(before)
    if gaps := [reading for reading in readings if isinstance(reading, str)]:
        return Finding(RESERVE_HELD, "Unknown", "NoReading", gaps[0])
    return None if None in readings else _damped(_held(uses, plan, reserve_bytes), before)


def is_news(before: GpuReport, after: GpuReport, pod_uid: str) -> bool:
    """Whether a pod's finding may have changed. Work on the node's other GPUs is no news."""
    old, new = (
        {
            gpu.label: gpu.memory.free_bytes
            for gpu in report.gpus
            if gpu.memory and gpu.runs(pod_uid)
        }
        for report in (before, after)
    )
    if before.state != after.state or old.keys() != new.keys():
        return True
    return any(abs(old[label] - new[label]) >= _NEWS_BYTES for label in old)


def _read(seen: Observation, pod: Pod, plan: Plan) -> list[_Use] | str | None:
    """Its GPUs, or why they are not known, or None while the first reading is awaited."""
    node = str(pod.node_name)
    report = seen.agents.reports.get(node) if seen.agents else None
    if isinstance(report, str):
        return f"Node {node} gives no reading: {report}."
    if report is None or report.state == "Starting":
        return None
    if report.state != "Ok":
        return f"The agent on node {node} is in the state {report.state}. {report.message}"
    gpus = [gpu for gpu in report.devices if gpu.runs(pod.uid)] or _only_home(report, plan)
    uses = [_Use(pod, g, g.memory, other_tenants(g, pod, seen.pods)) for g in gpus if g.memory]
    if len(uses) >= plan.gpu.count:
        return uses
    if report.time and pod.ready_since and report.time < pod.ready_since:
        return None
    if unread := next((gpu for gpu in gpus or report.devices if gpu.state != "Ok"), None):
        return f"{unread.label} of node {node} is in the state {unread.state}."
    return (
        f"The agent on node {node} does not see pod {pod.name} on its GPUs. It needs hostPID, the "
        "kubelet's cgroupsPerQOS, and for MIG the chart's agent.mig."
    )


def _only_home(report: GpuReport, plan: Plan) -> list[Gpu]:
    """Without a list of processes, an engine that has all of a node's GPUs is still found."""
    holds_the_weights = all(
        gpu.memory and gpu.memory.unattributed_bytes > plan.budget.weights_bytes // 2
        for gpu in report.devices
    )
    return report.devices if holds_the_weights and len(report.devices) == plan.gpu.count else []


def _held(uses: Sequence[_Use], plan: Plan, reserve_bytes: int) -> Finding:
    message = (
        f"The fullest GPU has {format_size(min(use.room_bytes(plan) for use in uses))} free; the "
        f"reserve is {format_size(reserve_bytes)}."
    )
    if not (crowded := next((use for use in uses if use.tenants), None)):
        return Finding(RESERVE_HELD, "True", "Held", message)
    message += f" Also on {crowded.place}: {in_words(crowded.tenants)}."
    if others_share_bytes(plan):
        return Finding(RESERVE_HELD, "True", "Held", message)
    message += " The plan takes that GPU for the engine's alone."
    return Finding(RESERVE_HELD, "True", "OtherTenants", message, warning=True)


def _lost(short: Sequence[_Use], plan: Plan, reserve_bytes: int) -> Finding:
    use = short[0]
    reason, cause = _culprit(use, plan, reserve_bytes)
    message = (
        f"{use.place} has {format_size(use.room_bytes(plan))} free; the reserve is "
        f"{format_size(reserve_bytes)}. {cause}"
    )
    if short[1:]:
        message += f" It is also short on {counted(len(short) - 1, 'other GPU')}."
    return Finding.problem(RESERVE_HELD, reason, message)


def _culprit(use: _Use, plan: Plan, reserve_bytes: int) -> tuple[str, str]:
    """Whoever is furthest beyond what the plan gave them."""
    memory, own_bytes = use.memory, use.own_bytes
    planned_bytes = plan.gpu.memory_bytes - reserve_bytes
    size_bytes = memory.total_bytes - (memory.reserved_bytes or 0)
    # Where the engine's own memory cannot be told, it is among the unattributed.
    unknown_bytes = memory.unattributed_bytes - (planned_bytes if own_bytes is None else 0)
    excesses = {
        "TakenByOthers": (
            bytes_beyond_their_share(use.tenants, plan),
            f"Others hold memory there: {in_words(use.tenants)}. Move them, or lower gpu.memory.",
        ),
        "TakenByEngine": (
            (own_bytes or 0) - planned_bytes,
            f"The engine holds {format_size(own_bytes or 0)}, and {format_size(planned_bytes)} was "
            "planned. Lower engine.overrides.gpuMemoryUtilization to win it back.",
        ),
        "SmallerGpu": (
            plan.gpu.device_memory_bytes - size_bytes,
            f"The GPU has {format_size(size_bytes)}, and the plan counted on "
            f"{format_size(plan.gpu.device_memory_bytes)}. Mend the node's labels or gpu.memory.",
        ),
        "TakenByUnknown": (
            unknown_bytes,
            f"The agent cannot tell who holds {format_size(memory.unattributed_bytes)} there. Look "
            "with nvidia-smi on the node.",
        ),
    }
    reason = max(excesses, key=lambda each: excesses[each][0])
    return reason, excesses[reason][1]


def _damped(finding: Finding, before: Condition | None) -> Finding:
    """The old message stands while only its figures have moved, and little."""
    if before is None or before.reason != finding.reason:
        return finding
    if _SIZE.sub("", before.message) != _SIZE.sub("", finding.message):
        return finding
    pairs = zip(_figures_bytes(before.message), _figures_bytes(finding.message), strict=False)
    is_same = all(abs(old - new) < _SAME_FIGURE_BYTES for old, new in pairs)
    return _as_it_was(before) if is_same else finding


def _figures_bytes(message: str) -> list[int]:
    return [parse_size_bytes(size.replace(",", "")) for size in _SIZE.findall(message)]


def _as_it_was(before: Condition) -> Finding:
    return Finding(RESERVE_HELD, before.status, before.reason, before.message)
