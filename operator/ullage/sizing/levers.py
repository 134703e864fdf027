"""Changes that would help a plan that does not fit. Each figure comes from planning again."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ullage.api.plan import Lever
from ullage.api.pool import GpuPool
from ullage.api.spec import GpuSpec
from ullage.api.units import GIB, counted, divide_up, format_size
from ullage.gpus.pools import pool_for_product
from ullage.gpus.table import GPUS_IN_A_SERVER
from ullage.sizing.budget import SMALL_BATCH_TOKENS, Sizing, least_batch_tokens, size, size_for
from ullage.sizing.choice import larger_pools, product_name, unsupported_setting
from ullage.sizing.splits import valid_gpu_counts

# A shorter context serves nobody, and a smaller reserve guards nothing.
_SHORTEST_CONTEXT_TOKENS = 256
_LEAST_RESERVE_PERCENT = 3
# A change that alone closes less of the gap, or serves more slowly, is noise.
_LEAST_GAP_SHARE = 0.1
_LEAST_OFFLOAD_TOKENS_PER_SECOND = 0.5

_PINS = {
    "pinned_sequences": "maxNumSeqs",
    "pinned_batch_tokens": "maxNumBatchedTokens",
    "pinned_utilization": "gpuMemoryUtilization",
    "pinned_cache_bytes": "kvCacheMemory",
}
# One card of each size that clouds rent, and whose size under CUDA was observed.
_CARDS_TO_SUGGEST = [
    pool_for_product(name) for name in ("L4", "L40S", "A100-80GB", "H100", "H200", "B200")
]


class _Trial(NamedTuple):
    """One change to the spec, and the sizing that it gives."""

    name: str
    field: str
    value: object
    result: Sizing
    remark: str = ""
    change: str | None = None
    """In words, where setting the field to the value does not say it."""


def find_levers(sizing: Sizing, pools: Sequence[GpuPool], gpu: GpuSpec) -> list[Lever]:
    """Cheapest first. A change that brings the plan no closer is left out."""
    levers = []
    for name, field, value, result, remark, change in _trials(sizing, pools, gpu):
        change = change or (f"set {field} to {value}" if value else f"remove {field}")
        lever = Lever(
            name=name,
            field=field,
            value=str(value) if value else None,
            change=change + remark,
            fits=result.fits,
            seats=result.running,
            gain_seats=result.running - sizing.running,
            gain_bytes=sizing.missing_bytes - result.missing_bytes,
        )
        narrows_gap = lever.gain_bytes >= _LEAST_GAP_SHARE * sizing.missing_bytes > 0
        if (lever.fits or lever.gain_seats > 0 or narrows_gap) and _is_supported(result):
            levers.append(lever)
    return levers


def _trials(sizing: Sizing, pools: Sequence[GpuPool], gpu: GpuSpec) -> Iterator[_Trial]:
    for pin, field in _PINS.items():
        if getattr(sizing.workload, pin) is not None:
            unpinned = _replan(sizing, **{pin: None})
            yield _Trial("overrides", f"engine.overrides.{field}", None, unpinned)
    yield from _lower_utilization(sizing)
    yield from _shorter_context(sizing)
    narrow = _replan(sizing, kv_cache_dtype="fp8")
    yield _Trial("kvCacheDtype", "engine.kvCacheDtype", "fp8", narrow, " for an 8-bit cache")
    yield from _fewer_sequences(sizing)
    yield from _smaller_batch(sizing)
    yield from _lower_speed(sizing)
    eager = _replan(sizing, eager=True)
    yield _Trial("enforceEager", "engine.enforceEager", "true", eager, " and decode more slowly")
    yield from _smaller_reserve(sizing)
    yield from _quantised_weights(sizing)
    yield from _more_gpus(sizing)
    yield from _cpu_offload(sizing)
    yield from _larger_gpu(sizing, pools, gpu)


def _is_supported(sizing: Sizing) -> bool:
    return not unsupported_setting(sizing.workload, sizing.pool, sizing.shape)


def _replan(sizing: Sizing, **changes: Any) -> Sizing:
    return size(sizing.model, replace(sizing.workload, **changes), sizing.pool, sizing.gpus)


def _last_that_fits(sizing: Sizing, setting: str, values: range, **changes: Any) -> int | None:
    """`values` of a setting of the workload run from the easiest to fit to the hardest."""

    def misses(value: Any) -> bool:
        workload = replace(sizing.workload, **changes | {setting: value})
        sequences = workload.declared_sequences
        return not size_for(sequences, sizing.model, workload, sizing.pool, sizing.gpus).fits

    fitting = bisect_left(values, True, key=misses)
    return values[fitting - 1] if fitting else None


def _lower_utilization(sizing: Sizing) -> Iterator[_Trial]:
    pinned = sizing.workload.pinned_utilization
    if pinned and sizing.overflow_bytes:
        for percent in range(math.ceil(100 * pinned) - 1, 0, -1):
            trial = replace(sizing.workload, pinned_utilization=percent / 100)
            result = size_for(sizing.batch.sequences, sizing.model, trial, sizing.pool, sizing.gpus)
            if result.reserve_bytes >= 0:
                field, value = "engine.overrides.gpuMemoryUtilization", percent / 100
                yield _Trial("utilization", field, value, _replan(sizing, pinned_utilization=value))
                return


def _shorter_context(sizing: Sizing) -> Iterator[_Trial]:
    workload, step = sizing.workload, sizing.workload.block_tokens
    least = max(_SHORTEST_CONTEXT_TOKENS, workload.stated_typical_tokens or 0)
    lengths = range(divide_up(least, step) * step, workload.max_tokens, step)
    if tokens := _last_that_fits(sizing, "max_tokens", lengths):
        yield _Trial("context", "context.maxTokens", tokens, _replan(sizing, max_tokens=tokens))
    lengths = range(divide_up(_SHORTEST_CONTEXT_TOKENS, step) * step, workload.planned_tokens, step)
    if tokens := _last_that_fits(sizing, "stated_typical_tokens", lengths):
        result = _replan(sizing, stated_typical_tokens=tokens)
        remark = " if most requests are that short"
        yield _Trial("typicalTokens", "context.typicalTokens", tokens, result, remark)


def _fewer_sequences(sizing: Sizing) -> Iterator[_Trial]:
    workload = sizing.workload
    counts = range(workload.wanted_seats, workload.pinned_sequences or 0)
    if count := _last_that_fits(sizing, "pinned_sequences", counts):
        result = _replan(sizing, pinned_sequences=count)
        yield _Trial("maxNumSeqs", "engine.overrides.maxNumSeqs", count, result)
    if 0 < sizing.running < workload.wanted_seats:
        result = _replan(sizing, concurrency=sizing.running)
        field, remark = "capacity.concurrentRequests", " and run more replicas"
        yield _Trial("concurrency", field, sizing.running, result, remark)


def _smaller_batch(sizing: Sizing) -> Iterator[_Trial]:
    """Layers with a window also hold a whole batch of prompt tokens for each request."""
    workload = sizing.workload
    least_tokens = least_batch_tokens(sizing.shape)
    tokens = max(SMALL_BATCH_TOKENS, workload.declared_sequences, least_tokens)
    if tokens < sizing.batch.tokens and workload.chunked_prefill:
        result = _replan(sizing, pinned_batch_tokens=tokens)
        field, remark = "engine.overrides.maxNumBatchedTokens", " and read prompts more slowly"
        yield _Trial("maxNumBatchedTokens", field, tokens, result, remark)


def _lower_speed(sizing: Sizing) -> Iterator[_Trial]:
    wanted = sizing.workload.wanted_seats
    if sizing.is_too_slow(wanted) and (speed := int(sizing.tokens_per_second(wanted) or 0)):
        result = _replan(sizing, min_tokens_per_second=speed)
        yield _Trial("minTokensPerSecond", "capacity.minTokensPerSecond", speed, result)


def _smaller_reserve(sizing: Sizing) -> Iterator[_Trial]:
    if percents := range(_LEAST_RESERVE_PERCENT, sizing.workload.reserve_percent):
        percent = _last_that_fits(sizing, "reserve_percent", percents) or percents[0]
        result = _replan(sizing, reserve_percent=percent)
        yield _Trial("reserve", "gpu.reservePercent", percent, result)


def _quantised_weights(sizing: Sizing) -> Iterator[_Trial]:
    """Four bits cost more quality than eight, so they are offered only when eight will not do."""
    for model, kind in (
        (sizing.model.quantised(8), "an FP8"),
        (sizing.model.quantised(4), "a 4-bit (AWQ or GPTQ)"),
    ):
        if model:
            result = size(model, sizing.workload, sizing.pool, sizing.gpus)
            change = f"serve {kind} checkpoint of the model, about {format_size(model.total_bytes)}"
            yield _Trial("quantization", "model.id", None, result, change=change)
            if result.fits and _is_supported(result):
                return


def _more_gpus(sizing: Sizing) -> Iterator[_Trial]:
    pool = sizing.pool
    most = max(pool.max_gpus, GPUS_IN_A_SERVER) if pool.whole_cards else 1
    valid = valid_gpu_counts(sizing.shape, most, sizing.workload.version)
    counts = [gpus for gpus in valid if gpus > sizing.gpus]
    for gpus in counts:
        result = size(sizing.model, sizing.workload, pool, gpus)
        if result.fits or gpus == counts[-1]:
            remark = f" on a node with {counted(gpus, 'GPU')}" if gpus > pool.max_gpus else ""
            yield _Trial("gpus", "gpu.count", gpus, result, remark)
            return


def _cpu_offload(sizing: Sizing) -> Iterator[_Trial]:
    """The least that fits. Anything less than enough is not worth its cost in speed."""
    if sizing.pool.unified_memory:
        return
    most_bytes = sizing.model.offloadable_bytes(sizing.gpus) // GIB * GIB
    amounts = range(most_bytes, sizing.workload.offload_bytes, -GIB)
    # More offload is slower, so the search is by memory alone.
    if amount := _last_that_fits(sizing, "offload_bytes", amounts, min_tokens_per_second=None):
        result = _replan(sizing, offload_bytes=amount)
        speed = result.tokens_per_second(1)
        pace = f"at an estimated {speed:.1f} tokens a second" if speed else "which is slow"
        if speed is None or speed >= _LEAST_OFFLOAD_TOKENS_PER_SECOND:
            value, remark = f"{amount // GIB}Gi", f" of host memory, {pace}"
            yield _Trial("cpuOffload", "engine.cpuOffload", value, result, remark)


def _larger_gpu(sizing: Sizing, pools: Sequence[GpuPool], gpu: GpuSpec) -> Iterator[_Trial]:
    """One that is at hand if there is one, else one to get."""
    remark = ", a larger GPU" + (", and remove gpu.memory" if gpu.memory else "")
    for pool in larger_pools(sizing, pools) + larger_pools(sizing, _CARDS_TO_SUGGEST):
        result = size(sizing.model, sizing.workload, pool, sizing.gpus)
        if result.fits:
            yield _Trial("largerGpu", "gpu.products", product_name(pool), result, remark)
            return
