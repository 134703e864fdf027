"""Plans as they are published."""

from collections.abc import Sequence

from ullage.api.plan import Budget, Plan, PlannedGpu, Seats, Speed
from ullage.api.pool import GpuPool
from ullage.sizing.budget import Sizing, batch_limits, choose_utilization, wanted_reserve_bytes
from ullage.sizing.choice import cost
from ullage.sizing.runtime import estimate_runtime
from ullage.sizing.speed import offloaded_bytes
from ullage.sizing.workload import Workload

# Enough to batch well, and few enough that the sampler stays small on any model.
UNSIZED_SEQUENCES = 32
# Unsized models get GPUs on which the weights leave at least the rest for everything else.
_UNSIZED_WEIGHTS_SHARE = 0.7
_NO_SEATS = Seats(full_context=0, typical=0)


def plan_of(sizing: Sizing) -> Plan:
    workload, geometry, cache_bytes = sizing.workload, sizing.geometry, sizing.cache_bytes
    return Plan(
        fits=sizing.fits,
        gpu=_planned_gpu(sizing.pool, sizing.gpus),
        max_model_len=workload.max_tokens,
        max_num_seqs=sizing.batch.sequences,
        max_num_batched_tokens=sizing.batch.tokens,
        gpu_memory_utilization=sizing.utilization,
        kv_cache_memory_bytes=cache_bytes if sizing.cache_is_fixed else None,
        cpu_offload_bytes=offloaded_bytes(sizing.model, workload, sizing.gpus) or None,
        budget=Budget(
            weights_bytes=sizing.weights_bytes,
            kv_cache_bytes=cache_bytes,
            runtime_bytes=sizing.runtime_bytes,
            reserve_bytes=sizing.reserve_bytes,
        ),
        kv_cache_low_bytes=sizing.cache_low_bytes,
        kv_bytes_per_token=geometry.bytes_per_token,
        kv_cache_tokens=geometry.tokens(cache_bytes),
        typical_tokens=workload.typical_tokens,
        seats=Seats(
            full_context=sizing.seats(workload.max_tokens),
            typical=sizing.seats(workload.typical_tokens),
        ),
        expected_seats=Seats(
            full_context=geometry.seats(cache_bytes, workload.max_tokens),
            typical=geometry.seats(cache_bytes, workload.typical_tokens),
        ),
        speed=_speed(sizing),
    )


def _speed(sizing: Sizing) -> Speed | None:
    alone, loaded = sizing.tokens_per_second(1), sizing.tokens_per_second(max(1, sizing.running))
    if not (sizing.running and alone and loaded):
        return None
    return Speed(
        tokens_per_second_alone=round(alone, 1), tokens_per_second_at_full_load=round(loaded, 1)
    )


def unverified_sequences(workload: Workload) -> int:
    """max-num-seqs where no seat count can be trusted."""
    sequences = workload.pinned_sequences or workload.concurrency or UNSIZED_SEQUENCES
    return min(sequences, workload.pinned_batch_tokens or sequences)


def place_unsized(
    pools: Sequence[GpuPool], count: int | None, weights_bytes: int | None
) -> tuple[GpuPool, int]:
    """The least memory that holds the weights with room to spare, else the most there is."""
    options = [
        (pool, gpus)
        for pool in pools
        for gpus in ([count] if count else (1, 2, 4, 8) if weights_bytes else [1])
        if gpus <= pool.max_gpus
    ]
    options.sort(key=lambda option: cost(*option))
    for pool, gpus in options:
        if weights_bytes and weights_bytes <= pool.memory_bytes * gpus * _UNSIZED_WEIGHTS_SHARE:
            return pool, gpus
    return options[-1]


def unsized_plan(workload: Workload, pool: GpuPool, gpus: int, weights_bytes: int | None) -> Plan:
    """Flags that keep the reserve. What cannot be told apart is shown as runtime."""
    batch = batch_limits(unverified_sequences(workload), workload, pool)
    runtime = estimate_runtime(None, workload, pool, gpus, batch)
    gpu_weights_bytes = (weights_bytes or 0) // gpus
    cache_bytes = workload.pinned_cache_bytes or 0
    left_bytes = pool.memory_bytes - gpu_weights_bytes - cache_bytes
    runtime_bytes = max(0, left_bytes - wanted_reserve_bytes(workload, pool))
    return Plan(
        fits=False,
        gpu=_planned_gpu(pool, gpus),
        max_model_len=workload.max_tokens,
        max_num_seqs=batch.sequences,
        max_num_batched_tokens=batch.tokens,
        gpu_memory_utilization=choose_utilization(workload, pool, runtime),
        kv_cache_memory_bytes=workload.pinned_cache_bytes,
        cpu_offload_bytes=workload.offload_bytes or None,
        budget=Budget(
            weights_bytes=gpu_weights_bytes,
            kv_cache_bytes=cache_bytes,
            runtime_bytes=runtime_bytes,
            reserve_bytes=left_bytes - runtime_bytes,
        ),
        kv_cache_low_bytes=cache_bytes,
        kv_bytes_per_token=0,
        kv_cache_tokens=0,
        typical_tokens=workload.typical_tokens,
        seats=_NO_SEATS,
        expected_seats=_NO_SEATS,
    )


def _planned_gpu(pool: GpuPool, gpus: int) -> PlannedGpu:
    return PlannedGpu(
        product=pool.product,
        count=gpus,
        resource_name=pool.resource_name,
        memory_bytes=pool.memory_bytes,
        device_memory_bytes=pool.device_memory_bytes,
        shared=pool.shared,
    )
