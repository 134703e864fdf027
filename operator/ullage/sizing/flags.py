"""The batch and the utilization that go with a number of sequences."""

from ullage.api.facts import ModelShape
from ullage.api.pool import GpuPool
from ullage.api.units import divide_up
from ullage.sizing.items import Footprint
from ullage.sizing.workload import Workload
from ullage.vllm.rules import BatchLimits, default_batch_limits

# vLLM's own default on small GPUs.
SMALL_BATCH_TOKENS = 2048
_GEMMA4_VIDEO_TOKENS = 2496


def batch_limits(
    sequences: int, workload: Workload, pool: GpuPool, shape: ModelShape | None = None
) -> BatchLimits:
    default_tokens = default_batch_limits(workload.rules, pool).tokens
    has_windows = shape is not None and any(each.window_tokens for each in shape.attention_layers)
    if has_windows and not (workload.pinned_sequences or workload.pinned_utilization):
        # A window also holds a whole batch for each request, so a large batch costs most seats.
        default_tokens = min(default_tokens, SMALL_BATCH_TOKENS)
    whole_prompt_tokens = 0 if workload.chunked_prefill else workload.max_tokens
    least_tokens = max(sequences, whole_prompt_tokens, least_batch_tokens(shape))
    tokens = workload.pinned_batch_tokens or max(default_tokens, least_tokens)
    return BatchLimits(sequences, tokens)


def least_batch_tokens(shape: ModelShape | None) -> int:
    """Gemma 4 reads a video in one step, and vLLM raises only its own default to allow that."""
    reads_whole = shape and shape.encoder and shape.model_type.startswith("gemma4")
    return _GEMMA4_VIDEO_TOKENS if reads_whole else 0


def choose_utilization(workload: Workload, pool: GpuPool, taken: Footprint) -> float:
    """The highest hundredth that keeps the reserve. vLLM multiplies it by the whole device."""
    if workload.pinned_utilization:
        return workload.pinned_utilization
    budget_bytes = pool.memory_bytes - wanted_reserve_bytes(workload, pool) - taken.outside_bytes
    return max(1, 100 * (budget_bytes - 1) // pool.device_memory_bytes) / 100


def wanted_reserve_bytes(workload: Workload, pool: GpuPool) -> int:
    return divide_up(pool.memory_bytes * workload.reserve_percent, 100)
