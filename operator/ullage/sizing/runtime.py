"""GPU memory that is neither weights nor cache, by cause. See docs/benchmarks/accuracy.md."""

import math
from dataclasses import dataclass

from ullage.api.facts import ModelShape
from ullage.api.pool import GpuPool
from ullage.api.units import GIB
from ullage.sizing import calibration
from ullage.sizing.calibration import Calibration
from ullage.sizing.graphs import (
    attention_workspace,
    graphs,
    graphs_are_counted,
    graphs_are_rehearsed,
)
from ullage.sizing.peak import kept_workspace, peak
from ullage.sizing.profile_run import Amount, ProfileRun, is_hopper_class
from ullage.sizing.workload import Workload
from ullage.vllm.rules import BatchLimits, measurement_gap
from ullage.vllm.versions import EngineVersion

CUDA_CONTEXT_BYTES = 0.52 * GIB
NCCL_START_BYTES = 0.5 * GIB

# Drivers, and cards of one name, differ by this much.
_HOST_DOUBT_BYTES = 0.25 * GIB
# Communication buffers depend on the links between the GPUs, which no label tells.
_LINK_DOUBT_BYTES_PER_DOUBLING = 0.25 * GIB
_LINK_DOUBT_SHARE = 0.15
_UNMEASURED_LINK_DOUBT_SHARE = 0.5
LINKS_UNMEASURED_SINCE = EngineVersion(0, 20)
# State layers tune their kernels while vLLM profiles, and load many of them.
_STATE_KERNEL_DOUBT_BYTES = 0.3 * GIB
_UNMEASURED_DOUBT_BYTES = 0.2 * GIB
_UNMEASURED_DOUBT_SHARE = 0.1
# When the cache is sized last, the allocator's growth counts, reported at twice the peak.
_FRAGMENTATION_SHARE = 1.0


@dataclass(frozen=True)
class Runtime:
    inside_bytes: int
    """Counted against gpu-memory-utilization, so it comes out of the cache."""
    outside_bytes: int
    """Not counted by vLLM, so it would come out of the reserve unless utilization allows for it."""
    peak_bytes: int
    """The part of inside_bytes that a step takes and gives back."""
    doubt_bytes: int
    """How much larger inside_bytes may turn out."""


def estimate_runtime(
    shape: ModelShape | None, workload: Workload, pool: GpuPool, gpus: int, batch: BatchLimits
) -> Runtime:
    """Without a shape, only what every model costs."""
    fitted = calibration.FITTED
    inside = _libraries(pool, fitted) + _communication(workload, pool, gpus, fitted)
    outside = Amount(CUDA_CONTEXT_BYTES)
    nccl_start = Amount(NCCL_START_BYTES if gpus > 1 else 0.0)
    # NCCL comes near its allowance only where it can multicast.
    if workload.rules.counts_nccl_start and is_hopper_class(pool):
        inside += nccl_start
    else:
        outside += nccl_start
    step = Amount()
    if shape:
        run = ProfileRun(shape, workload, pool, gpus, batch)
        step = peak(run, fitted)
        inside += step + kept_workspace(run) + _left_by_profiling(run, fitted)
        captured = graphs(run, fitted) + attention_workspace(run)
        if graphs_are_counted(run):
            inside += captured
        else:
            outside += captured
        if not workload.rules.counts_runner_buffers:
            outside += _runner_buffers(run)
    elif not workload.eager:
        outside += Amount(fitted.graph_pool_gib * GIB)

    if workload.rules.sizes_after_warmup:
        inside += Amount(0, _FRAGMENTATION_SHARE * step.expected_bytes)

    doubt_bytes = _HOST_DOUBT_BYTES + inside.doubt_bytes
    if measurement_gap(workload.version, pool):
        doubt_bytes += _UNMEASURED_DOUBT_BYTES + _UNMEASURED_DOUBT_SHARE * inside.expected_bytes
    return Runtime(
        inside_bytes=int(inside.expected_bytes),
        outside_bytes=int(outside.expected_bytes),
        peak_bytes=int(step.expected_bytes),
        doubt_bytes=int(doubt_bytes),
    )


def _libraries(pool: GpuPool, fitted: Calibration) -> Amount:
    size_gib = fitted.library_gib + (fitted.hopper_library_gib if is_hopper_class(pool) else 0.0)
    return Amount(size_gib * GIB)


def _communication(workload: Workload, pool: GpuPool, gpus: int, fitted: Calibration) -> Amount:
    if gpus == 1:
        return Amount()
    size_gib = most_gib = fitted.all_reduce_gib
    if is_hopper_class(pool):
        size_gib += fitted.multicast_gib
        # Some hosts took nearly as much before all-reduce was fused.
        most_gib = size_gib + fitted.fused_all_reduce_gib
        if workload.rules.fused_all_reduce:
            size_gib = most_gib
    is_measured = workload.version < LINKS_UNMEASURED_SINCE
    share = _LINK_DOUBT_SHARE if is_measured else _UNMEASURED_LINK_DOUBT_SHARE
    doubt_bytes = (most_gib - size_gib + share * size_gib) * GIB
    return Amount(size_gib * GIB, doubt_bytes + _LINK_DOUBT_BYTES_PER_DOUBLING * math.log2(gpus))


def _left_by_profiling(run: ProfileRun, fitted: Calibration) -> Amount:
    left = Amount(0, _STATE_KERNEL_DOUBT_BYTES if run.shape.state_layers else 0)
    if run.workload.rules.counts_runner_buffers:
        return left + _runner_buffers(run) + Amount.within(1.0, fitted.allocator_gib * GIB)
    return left + Amount(fitted.rehearsal_gib * GIB if graphs_are_rehearsed(run) else 0)


def _runner_buffers(run: ProfileRun) -> Amount:
    """A batch of hidden states, and the newer runner's count of each token in each sequence."""
    return Amount(run.hidden_state_bytes + (run.logits_bytes if run.on_new_runner else 0))
