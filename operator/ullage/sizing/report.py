"""A sizing as the plan that is published."""

from collections.abc import Iterable
from typing import get_args

from ullage.api.plan import Budget, BudgetItem, BudgetPart, Plan, PlannedGpu, Seats, Speed
from ullage.api.pool import GpuPool
from ullage.api.spec import ContextSpec
from ullage.sizing.budget import Sizing
from ullage.sizing.items import Item
from ullage.sizing.speed import offloaded_bytes


def plan_of(sizing: Sizing) -> Plan:
    workload, geometry, cache_bytes = sizing.workload, sizing.geometry, sizing.cache_bytes
    return Plan(
        fits=sizing.fits,
        gpu=planned_gpu(sizing.pool, sizing.gpus),
        max_model_len=workload.max_tokens,
        max_num_seqs=sizing.batch.sequences,
        max_num_batched_tokens=sizing.batch.tokens,
        gpu_memory_utilization=sizing.utilization,
        kv_cache_memory_bytes=cache_bytes if sizing.cache_is_fixed else None,
        cpu_offload_bytes=offloaded_bytes(sizing.model, workload, sizing.gpus) or None,
        budget=budget_of(sizing.footprint.items, cache_bytes, sizing.reserve_bytes),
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


def budget_of(taken: Iterable[Item], cache_bytes: int, reserve_bytes: int) -> Budget:
    """Each part is the sum of its items."""
    items = [
        *(BudgetItem(name=name, part=part, bytes=int(size)) for name, part, size, *_ in taken),
        BudgetItem(name="KV cache", part="kvCache", bytes=cache_bytes),
        BudgetItem(name="reserve", part="reserve", bytes=reserve_bytes),
    ]
    items.sort(key=lambda item: get_args(BudgetPart).index(item.part))

    def total(part: BudgetPart) -> int:
        return sum(item.bytes for item in items if item.part == part)

    return Budget(
        weights_bytes=total("weights"),
        kv_cache_bytes=total("kvCache"),
        runtime_bytes=total("runtime"),
        reserve_bytes=total("reserve"),
        items=[item for item in items if item.bytes],
    )


def _speed(sizing: Sizing) -> Speed | None:
    alone, loaded = sizing.tokens_per_second(1), sizing.tokens_per_second(max(1, sizing.running))
    if not (sizing.running and alone and loaded):
        return None
    return Speed(
        tokens_per_second_alone=round(alone, 1), tokens_per_second_at_full_load=round(loaded, 1)
    )


def planned_gpu(pool: GpuPool, gpus: int) -> PlannedGpu:
    return PlannedGpu(
        product=pool.product,
        count=gpus,
        resource_name=pool.resource_name,
        memory_bytes=pool.memory_bytes,
        device_memory_bytes=pool.device_memory_bytes,
        shared=pool.shared,
    )


def planned_seats(plan: Plan, context: ContextSpec) -> int:
    """At the length for which concurrency is declared."""
    return plan.seats.typical if context.typical_tokens else plan.seats.full_context
