"""Plans without a budget that can be trusted, for engine.allowUnverifiedPlan."""

from collections.abc import Sequence

from ullage.api.plan import Plan, Seats
from ullage.api.pool import GpuPool
from ullage.sizing.choice import cost
from ullage.sizing.flags import batch_limits, choose_utilization, wanted_reserve_bytes
from ullage.sizing.items import Item, unknown_model_footprint
from ullage.sizing.report import budget_of, planned_gpu
from ullage.sizing.splits import USUAL_GPU_COUNTS
from ullage.sizing.workload import Workload

# Enough to batch well, and few enough that the sampler stays small on any model.
_UNSIZED_SEQUENCES = 32
# Unsized models get GPUs on which the weights leave at least the rest for everything else.
_UNSIZED_WEIGHTS_SHARE = 0.7
_NO_SEATS = Seats(full_context=0, typical=0)


def unverified_sequences(workload: Workload) -> int:
    """max-num-seqs where no seat count can be trusted."""
    sequences = workload.pinned_sequences or workload.concurrency or _UNSIZED_SEQUENCES
    return min(sequences, workload.pinned_batch_tokens or sequences)


def place_unsized(
    pools: Sequence[GpuPool], count: int | None, weights_bytes: int | None
) -> tuple[GpuPool, int]:
    """The least memory that holds the weights with room to spare, else the most there is."""
    counts: Sequence[int] = USUAL_GPU_COUNTS if weights_bytes else [1]
    if count:
        counts = [count]
    options = [(pool, gpus) for pool in pools for gpus in counts if gpus <= pool.max_gpus]
    options.sort(key=lambda option: cost(*option))
    for pool, gpus in options:
        if weights_bytes and weights_bytes <= pool.memory_bytes * gpus * _UNSIZED_WEIGHTS_SHARE:
            return pool, gpus
    return options[-1]


def unsized_plan(workload: Workload, pool: GpuPool, gpus: int, weights_bytes: int | None) -> Plan:
    """Flags that keep the reserve. What cannot be told apart is shown as runtime."""
    batch = batch_limits(unverified_sequences(workload), workload, pool)
    footprint = unknown_model_footprint(workload, pool, gpus)
    gpu_weights_bytes = (weights_bytes or 0) // gpus
    cache_bytes = workload.pinned_cache_bytes or 0
    left_bytes = pool.memory_bytes - gpu_weights_bytes - cache_bytes
    runtime_bytes = max(0, left_bytes - wanted_reserve_bytes(workload, pool))
    taken = [
        Item("model weights", "weights", gpu_weights_bytes),
        Item("not itemized", "runtime", runtime_bytes),
    ]
    return Plan(
        fits=False,
        gpu=planned_gpu(pool, gpus),
        max_model_len=workload.max_tokens,
        max_num_seqs=batch.sequences,
        max_num_batched_tokens=batch.tokens,
        gpu_memory_utilization=choose_utilization(workload, pool, footprint),
        kv_cache_memory_bytes=workload.pinned_cache_bytes,
        cpu_offload_bytes=workload.offload_bytes or None,
        budget=budget_of(taken, cache_bytes, left_bytes - runtime_bytes),
        kv_cache_low_bytes=cache_bytes,
        kv_bytes_per_token=0,
        kv_cache_tokens=0,
        typical_tokens=workload.typical_tokens,
        seats=_NO_SEATS,
        expected_seats=_NO_SEATS,
    )
