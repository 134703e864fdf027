"""GPU memory that is neither weights nor cache, by cause. docs/budget.md gives each basis."""

from dataclasses import dataclass

from ullage.api.facts import ModelShape
from ullage.api.pool import GpuPool
from ullage.api.units import GIB, MIB
from ullage.sizing.workload import Workload, element_bytes
from ullage.vllm.rules import BatchLimits

CUDA_CONTEXT_BYTES = 0.52 * GIB
NCCL_START_BYTES = 0.5 * GIB
LIBRARY_BYTES = 0.13 * GIB
GRAPH_REHEARSAL_BYTES = 0.12 * GIB
INPUT_BUFFER_BYTES = 0.07 * GIB
ALL_REDUCE_BYTES = 0.42 * GIB
FUSED_ALL_REDUCE_BYTES = 1.85 * GIB
GRAPH_POOL_BYTES = 0.25 * GIB
GRAPH_LAYER_BYTES = 0.19 * MIB

LEAST_DOUBT_BYTES = 0.2 * GIB
DOUBT_SHARE = 0.2

_HOPPER = 9.0
_LARGEST_GRAPH_TOKENS = 512
_GRAPH_SIZES = (1, 2, 4, *range(8, 256, 8), *range(256, _LARGEST_GRAPH_TOKENS + 1, 16))
_FLOAT32_BYTES = 4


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
    rules = workload.rules
    peak = _peak_bytes(shape, workload, gpus, batch) if shape else 0.0
    graphs = _graph_bytes(shape.layers if shape else 0, workload, batch)
    graphs_inside = graphs if rules.graphs_in_budget else 0.0
    rehearsal = GRAPH_REHEARSAL_BYTES if rules.rehearses_graphs and not workload.eager else 0.0
    varying = peak + graphs_inside + _communication_bytes(workload, pool, gpus)
    context = CUDA_CONTEXT_BYTES + (NCCL_START_BYTES if gpus > 1 else 0.0)

    doubt = LEAST_DOUBT_BYTES * min(gpus, 2) + DOUBT_SHARE * varying
    if rules.sizes_after_warmup:
        # Nothing was measured on these versions, so the context is allowed for on both sides.
        doubt += context
    return Runtime(
        inside_bytes=int(LIBRARY_BYTES + rehearsal + varying),
        outside_bytes=int(context + graphs - graphs_inside),
        peak_bytes=int(peak),
        doubt_bytes=int(doubt),
    )


def _peak_bytes(shape: ModelShape, workload: Workload, gpus: int, batch: BatchLimits) -> float:
    """The three phases of profiling follow one another, so the largest is the peak."""
    width = element_bytes(workload.dtype)
    hidden_states = batch.tokens * shape.hidden_size * width
    held = hidden_states + INPUT_BUFFER_BYTES

    # An MLP holds its gate, its up projection and their product, beside four hidden states.
    forward = 3 * batch.tokens * shape.intermediate_size * width / gpus + 4 * hidden_states
    logits = batch.sequences * shape.vocabulary_size
    sampling = held + logits * (width + workload.rules.sampler_copies * _FLOAT32_BYTES)
    # A new pod has no compile cache, and tuning kernels takes a second embedding table.
    embedding = shape.vocabulary_size * shape.hidden_size * width / gpus
    compiling = 0.0 if workload.eager else held + embedding
    return max(forward, sampling, compiling)


def _graph_bytes(layers: int, workload: Workload, batch: BatchLimits) -> float:
    if workload.eager:
        return 0.0
    piecewise = sum(size <= min(2 * batch.sequences, batch.tokens) for size in _GRAPH_SIZES)
    full = sum(size <= batch.sequences for size in _GRAPH_SIZES)
    graphs = GRAPH_POOL_BYTES + (piecewise + full) * layers * GRAPH_LAYER_BYTES
    return graphs * workload.rules.graph_scale


def _communication_bytes(workload: Workload, pool: GpuPool, gpus: int) -> float:
    if gpus == 1:
        return 0.0
    is_fused = workload.rules.fused_all_reduce and not pool.capability_is_below(_HOPPER)
    return FUSED_ALL_REDUCE_BYTES if is_fused else ALL_REDUCE_BYTES
