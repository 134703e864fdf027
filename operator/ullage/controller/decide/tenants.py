"""Who else is on an engine's GPU, now and just before it died."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from ullage.api.failure import Failure
from ullage.api.gpu_report import Gpu, GpuHistory, GpuInterval, GpuProcess, held_bytes
from ullage.api.plan import Plan
from ullage.api.units import MIB, counted, format_size
from ullage.kube.pods import Pod

# Less than any CUDA context: a display server, or the MPS daemon.
_NEGLIGIBLE_BYTES = 64 * MIB
_LEAST_BLAMED_BYTES = 256 * MIB
_TENANTS_NAMED = 3
# The kubelet's times are cut to whole seconds.
_ROUNDING = timedelta(seconds=1)
# vLLM frees its GPUs one after another, and may take a while to exit after that.
_TEARDOWN, _EXITING = timedelta(seconds=10), timedelta(minutes=3)
_UNSEEN_LIFE = timedelta(seconds=10)
_NOT_THE_GPUS_MEMORY = ("host_memory", "not_memory", "none")
# Before the cache is allocated, a smaller share frees nothing.
_EASED_BY_A_SMALLER_SHARE = ("preflight", "graph_capture", "warmup", "runtime")


@dataclass(frozen=True)
class Tenant:
    """Another pod, or a process of the host, that holds memory on a GPU."""

    name: str
    used_bytes: int


def other_tenants(gpu: Gpu, pod: Pod, known_pods: Sequence[Pod] = ()) -> list[Tenant]:
    """Largest first. A process whose owner is unknown may be the engine's own, so it is none."""
    names = {known.uid: known.name for known in known_pods}
    owned: dict[str, list[GpuProcess]] = defaultdict(list)
    for process in gpu.processes or []:
        if process.owner == "host":
            owned[f"host process {process.name or process.pid}"].append(process)
        elif (uid := process.pod_uid) and uid != pod.uid:
            owned[f"pod {names[uid]}" if uid in names else f"the pod with uid {uid}"].append(
                process
            )
    tenants = (Tenant(name, held_bytes(processes)) for name, processes in owned.items())
    notable = (tenant for tenant in tenants if tenant.used_bytes >= _NEGLIGIBLE_BYTES)
    return sorted(notable, key=lambda tenant: (-tenant.used_bytes, tenant.name))


def in_words(tenants: Sequence[Tenant]) -> str:
    # By name, so that two of nearly one size do not trade places.
    named = sorted(tenants[:_TENANTS_NAMED], key=lambda tenant: tenant.name)
    words = [f"{tenant.name} ({format_size(tenant.used_bytes)})" for tenant in named]
    if rest := tenants[_TENANTS_NAMED:]:
        words.append(counted(len(rest), "other"))
    return ", ".join(words)


def others_share_bytes(plan: Plan) -> int:
    """What sharing, or a gpu.memory below the device, leaves to others."""
    return max(0, plan.gpu.device_memory_bytes - plan.gpu.memory_bytes)


def bytes_beyond_their_share(tenants: Sequence[Tenant], plan: Plan) -> int:
    return sum(tenant.used_bytes for tenant in tenants) - others_share_bytes(plan)


def with_gpu_history(failure: Failure, pod: Pod, history: GpuHistory, plan: Plan | None) -> Failure:
    gpu = _fullest_before(failure, pod, history)
    if gpu is None or gpu.memory is None:
        return failure
    # Samples can miss the peak, or the whole engine.
    used_bytes = max(gpu.memory.used_bytes, failure.gpu_used_bytes or 0) or None
    failure = failure.model_copy(update={"gpu_used_bytes": used_bytes})
    # The log's figures are of the very moment. A log without any rules nobody out.
    is_ruled_out = failure.other_process is False and failure.figures.total_bytes is not None
    if not plan or failure.phase in _NOT_THE_GPUS_MEMORY or is_ruled_out:
        return failure
    tenants = other_tenants(gpu, pod)
    blamed_bytes = max(_LEAST_BLAMED_BYTES, plan.budget.reserve_bytes // 2)
    if bytes_beyond_their_share(tenants, plan) >= blamed_bytes:
        return _blaming(failure, gpu, tenants)
    is_alone = not tenants and gpu.memory.unattributed_bytes < _LEAST_BLAMED_BYTES
    if is_alone and failure.other_process is None and gpu.runs(pod.uid):
        return failure.model_copy(update={"other_process": False})
    return failure


def _blaming(failure: Failure, gpu: Gpu, tenants: Sequence[Tenant]) -> Failure:
    line = f"The node's agent saw on {gpu.label} just before: {in_words(tenants)}."
    changes: dict[str, object] = {"evidence": [*failure.evidence, line]}
    # A crash of unknown cause may have had nothing to do with them.
    if not failure.other_process and failure.phase != "unknown":
        changes["other_process"] = True
        remedy = f"Move {tenants[0].name} off {gpu.label} of node {failure.node}."
        changes["remedies"] = [remedy, *failure.remedies]
        if failure.phase in _EASED_BY_A_SMALLER_SHARE:
            changes["levers"] = list(dict.fromkeys(["gpuMemoryUtilization", *failure.levers]))
    return failure.model_copy(update=changes)


def _fullest_before(failure: Failure, pod: Pod, history: GpuHistory) -> Gpu | None:
    """The agent and the kubelet read the same clock."""
    started, ended = pod.last_exit_started_at or pod.created, failure.time + _ROUNDING
    life = [each for each in history.spells if each.since < ended and each.until >= started]
    last: list[GpuInterval] = []
    if own := [interval for interval in life if interval.gpu.runs(pod.uid)]:
        last_seen = min(ended, max(interval.until for interval in own))
        if ended - last_seen <= _EXITING:
            last = [interval for interval in own if interval.until >= last_seen - _TEARDOWN]
    elif len({interval.gpu.label for interval in history.spells}) == 1:
        # It came and went between two samples, on a node that has no other GPU.
        last = [interval for interval in life if interval.until >= ended - _UNSEEN_LIFE]
    gpu = max((interval.gpu for interval in last), key=_used_bytes, default=None)
    if gpu is None or own:
        return gpu
    # Where cgroups name no pod the engine passes for a stranger, but not outside its own life.
    outside = (each.gpu for each in history.spells if each.since < started or each.until >= ended)
    pids = {process.pid for each in outside for process in each.processes or []}
    strangers = [process for process in gpu.processes or [] if process.pid in pids]
    return gpu.model_copy(update={"processes": strangers})


def _used_bytes(gpu: Gpu) -> int:
    return gpu.memory.used_bytes if gpu.memory else -1
