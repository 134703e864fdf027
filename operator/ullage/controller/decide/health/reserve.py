"""Whether the reserve really stays free on the engines' GPUs and, if not, who took it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from ullage.api.conditions import ConditionType, Reason
from ullage.api.gpu_report import Gpu, GpuMemory, GpuReport
from ullage.api.plan import RESERVE_HELD_SHARE, Plan
from ullage.api.status import StoredCondition
from ullage.api.units import MIB, counted, format_size, parse_size_bytes
from ullage.controller.decide.conditions import Condition
from ullage.controller.decide.observed import AgentReadings
from ullage.controller.decide.tenants import (
    Tenant,
    bytes_beyond_their_share,
    in_words,
    other_tenants,
    others_share_bytes,
)
from ullage.kube.pods import Pod
from ullage.manifests.group import ReplicaGroup

_TYPE = ConditionType.RESERVE_HELD
# Shares of the reserve. The gap between them and the wait keep the condition from flapping.
_LOST_BELOW, _REGAINED_AT = RESERVE_HELD_SHARE, 0.9
_LEAST_TIME_LOST = timedelta(minutes=1)
_SAME_FIGURE_BYTES = 512 * MIB
_NOTABLE_BYTES = 128 * MIB
_SIZE = re.compile(r"[0-9][0-9,]*(?:\.[0-9]+)? [KMG]iB")


@dataclass(frozen=True)
class _EngineGpu:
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


def reserve_held(
    group: ReplicaGroup,
    engines: Sequence[Pod],
    known_pods: Sequence[Pod],
    agents: AgentReadings | None,
    before: StoredCondition | None,
    now: datetime,
) -> Condition | None:
    """`engines` are the group's. `known_pods` give names to the other tenants of their GPUs."""
    plan, serving = group.plan, [pod for pod in engines if pod.ready]
    if agents is None or group.pool.is_amd or not serving:
        return None
    readings = [_read(pod, agents, plan, known_pods) for pod in serving]
    if None in readings and before:
        return Condition.unchanged(before)
    uses = [use for reading in readings if isinstance(reading, list) for use in reading]
    declared_bytes = int(plan.gpu.memory_bytes * group.settings.reserve_percent / 100)
    reserve_bytes = max(0, min(declared_bytes, plan.budget.reserve_bytes))
    lost_since = before.last_transition_time if before and before.status == "False" else None
    least_bytes = reserve_bytes * (_REGAINED_AT if lost_since else _LOST_BELOW)
    if short := [use for use in uses if use.room_bytes(plan) < least_bytes]:
        return _debounced(_lost(short, plan, reserve_bytes), before)
    if before and lost_since and now - lost_since < _LEAST_TIME_LOST:
        return Condition.unchanged(before)
    if gaps := [reading for reading in readings if isinstance(reading, str)]:
        return Condition.unknown(_TYPE, Reason.NO_READING, gaps[0])
    return None if None in readings else _debounced(_held(uses, plan, reserve_bytes), before)


def has_changed_for(before: GpuReport, after: GpuReport, pod_uid: str) -> bool:
    """Whether a pod's condition may have changed. The node's other GPUs do not count."""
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
    return any(abs(old[label] - new[label]) >= _NOTABLE_BYTES for label in old)


def _read(
    pod: Pod, agents: AgentReadings, plan: Plan, known_pods: Sequence[Pod]
) -> list[_EngineGpu] | str | None:
    """Its GPUs, or why they are not known, or None while the first reading is awaited."""
    node = str(pod.node_name)
    report = agents.reports.get(node)
    if isinstance(report, str):
        return f"Node {node} gives no reading: {report}."
    if report is None or report.state == "Starting":
        return None
    if report.state != "Ok":
        return f"The agent on node {node} is in the state {report.state}. {report.message}"
    gpus = [gpu for gpu in report.devices if gpu.runs(pod.uid)] or _only_candidates(report, plan)
    uses = [
        _EngineGpu(pod, g, g.memory, other_tenants(g, pod, known_pods)) for g in gpus if g.memory
    ]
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


def _only_candidates(report: GpuReport, plan: Plan) -> list[Gpu]:
    """Without a list of processes, an engine that has all of a node's GPUs is still found."""
    holds_the_weights = all(
        gpu.memory and gpu.memory.unattributed_bytes > plan.budget.weights_bytes // 2
        for gpu in report.devices
    )
    return report.devices if holds_the_weights and len(report.devices) == plan.gpu.count else []


def _held(uses: Sequence[_EngineGpu], plan: Plan, reserve_bytes: int) -> Condition:
    message = (
        f"The fullest GPU has {format_size(min(use.room_bytes(plan) for use in uses))} free; the "
        f"reserve is {format_size(reserve_bytes)}."
    )
    if not (crowded := next((use for use in uses if use.tenants), None)):
        return Condition.true(_TYPE, Reason.HELD, message)
    message += f" Also on {crowded.place}: {in_words(crowded.tenants)}."
    if others_share_bytes(plan):
        return Condition.true(_TYPE, Reason.HELD, message)
    message += " The plan takes that GPU for the engine's alone."
    return Condition.true(_TYPE, Reason.OTHER_TENANTS, message)


def _lost(short: Sequence[_EngineGpu], plan: Plan, reserve_bytes: int) -> Condition:
    use = short[0]
    reason, cause = _culprit(use, plan, reserve_bytes)
    message = (
        f"{use.place} has {format_size(use.room_bytes(plan))} free; the reserve is "
        f"{format_size(reserve_bytes)}. {cause}"
    )
    if short[1:]:
        message += f" It is also short on {counted(len(short) - 1, 'other GPU')}."
    return Condition.problem(_TYPE, reason, message)


def _culprit(use: _EngineGpu, plan: Plan, reserve_bytes: int) -> tuple[Reason, str]:
    """Whoever is furthest beyond what the plan gave them."""
    memory, own_bytes = use.memory, use.own_bytes
    planned_bytes = plan.gpu.memory_bytes - reserve_bytes
    size_bytes = memory.total_bytes - (memory.reserved_bytes or 0)
    # Where the engine's own memory cannot be told, it is among the unattributed.
    unknown_bytes = memory.unattributed_bytes - (planned_bytes if own_bytes is None else 0)
    excesses = {
        Reason.TAKEN_BY_OTHERS: (
            bytes_beyond_their_share(use.tenants, plan),
            f"Others hold memory there: {in_words(use.tenants)}. Move them, or lower gpu.memory.",
        ),
        Reason.TAKEN_BY_ENGINE: (
            (own_bytes or 0) - planned_bytes,
            f"The engine holds {format_size(own_bytes or 0)}, and {format_size(planned_bytes)} was "
            "planned. Lower engine.overrides.gpuMemoryUtilization to win it back.",
        ),
        Reason.SMALLER_GPU: (
            plan.gpu.device_memory_bytes - size_bytes,
            f"The GPU has {format_size(size_bytes)}, and the plan counted on "
            f"{format_size(plan.gpu.device_memory_bytes)}. Fix the node's labels or gpu.memory.",
        ),
        Reason.TAKEN_BY_UNKNOWN: (
            unknown_bytes,
            f"The agent cannot tell who holds {format_size(memory.unattributed_bytes)} there. Look "
            "with nvidia-smi on the node.",
        ),
    }
    reason = max(excesses, key=lambda each: excesses[each][0])
    return reason, excesses[reason][1]


def _debounced(condition: Condition, before: StoredCondition | None) -> Condition:
    """The old message stands while only its figures have moved, and little."""
    if before is None or before.reason != condition.reason:
        return condition
    if _SIZE.sub("", before.message) != _SIZE.sub("", condition.message):
        return condition
    pairs = zip(_figures_bytes(before.message), _figures_bytes(condition.message), strict=False)
    is_same = all(abs(old - new) < _SAME_FIGURE_BYTES for old, new in pairs)
    return Condition.unchanged(before) if is_same else condition


def _figures_bytes(message: str) -> list[int]:
    return [parse_size_bytes(size.replace(",", "")) for size in _SIZE.findall(message)]
