"""Changes that would help a plan that does not fit. Each figure comes from planning again."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ullage.api.plan import Lever
from ullage.api.pool import GpuPool
from ullage.api.spec import GpuSpec
from ullage.api.units import GIB, counted, divide_up, format_size
from ullage.gpus.pools import pool_for_product
from ullage.gpus.table import GPUS_IN_A_SERVER
from ullage.sizing.budget import Sizing, size, size_for
from ullage.sizing.choice import cost, is_larger, product_name, unsupported_setting
from ullage.sizing.flags import SMALL_BATCH_TOKENS, least_batch_tokens
from ullage.sizing.splits import valid_gpu_counts

# A shorter context serves nobody, and a smaller reserve guards nothing.
SHORTEST_CONTEXT_TOKENS = 256
LEAST_RESERVE_PERCENT = 3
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


@dataclass(frozen=True)
class _Trial:
    """One change to the spec, and the sizing that it gives."""

    name: str
    field: str
    value: str | None
    result: Sizing
    remark: str = ""
    change: str | None = None
    """In words, where setting the field to the value does not say it."""


def find_levers(sizing: Sizing, pools: Sequence[GpuPool], gpu: GpuSpec) -> list[Lever]:
    """Cheapest first. A change that brings the plan no closer is left out."""
    trials = [
        *_without_pins(sizing),
        *_lower_utilization(sizing),
        *_shorter_context(sizing),
        *_eight_bit_cache(sizing),
        *_fewer_sequences(sizing),
        *_smaller_batch(sizing),
        *_lower_speed(sizing),
        *_eager_mode(sizing),
        *_smaller_reserve(sizing),
        *_quantised_weights(sizing),
        *_more_gpus(sizing),
        *_cpu_offload(sizing),
        *_larger_gpu(sizing, pools, gpu),
    ]
    levers = (_lever(trial, sizing) for trial in trials if not _is_unsupported(trial.result))
    return [
        lever
        for lever in levers
        if lever.fits
        or lever.gain_seats > 0
        or lever.gain_bytes >= _LEAST_GAP_SHARE * sizing.missing_bytes > 0
    ]


def _lever(trial: _Trial, before: Sizing) -> Lever:
    change = f"set {trial.field} to {trial.value}" if trial.value else f"remove {trial.field}"
    return Lever(
        name=trial.name,
        field=trial.field,
        value=trial.value,
        change=(trial.change or change) + trial.remark,
        fits=trial.result.fits,
        seats=trial.result.running,
        gain_seats=trial.result.running - before.running,
        gain_bytes=before.missing_bytes - trial.result.missing_bytes,
    )


def _is_unsupported(sizing: Sizing) -> bool:
    return unsupported_setting(sizing.workload, sizing.pool, sizing.model.shape) is not None


def _replan(sizing: Sizing, **changes: Any) -> Sizing:
    return size(sizing.model, replace(sizing.workload, **changes), sizing.pool, sizing.gpus)


def _last_that_fits(sizing: Sizing, values: range, changes: Callable[[int], Any]) -> int | None:
    """`values` run from the easiest to fit to the hardest."""

    def misses(value: int) -> bool:
        workload = replace(sizing.workload, **changes(value))
        sequences = workload.declared_sequences
        return not size_for(sequences, sizing.model, workload, sizing.pool, sizing.gpus).fits

    fitting = bisect_left(values, True, key=misses)
    return values[fitting - 1] if fitting else None


def _without_pins(sizing: Sizing) -> Iterator[_Trial]:
    for attribute, field in _PINS.items():
        if getattr(sizing.workload, attribute) is not None:
            result = _replan(sizing, **{attribute: None})
            yield _Trial("overrides", f"engine.overrides.{field}", None, result)


def _lower_utilization(sizing: Sizing) -> Iterator[_Trial]:
    pinned = sizing.workload.pinned_utilization
    if pinned and sizing.overflow_bytes:
        for percent in range(math.ceil(100 * pinned) - 1, 0, -1):
            trial = replace(sizing.workload, pinned_utilization=percent / 100)
            result = size_for(sizing.batch.sequences, sizing.model, trial, sizing.pool, sizing.gpus)
            if result.reserve_bytes >= 0:
                field, value = "engine.overrides.gpuMemoryUtilization", percent / 100
                yield _Trial(
                    "utilization", field, str(value), _replan(sizing, pinned_utilization=value)
                )
                return


def _shorter_context(sizing: Sizing) -> Iterator[_Trial]:
    workload = sizing.workload
    typical, step = workload.stated_typical_tokens, workload.block_tokens

    def longest(attribute: str, least: int, below: int) -> tuple[str, Sizing] | None:
        lengths = range(divide_up(least, step) * step, below, step)
        tokens = _last_that_fits(sizing, lengths, lambda length: {attribute: length})
        return (str(tokens), _replan(sizing, **{attribute: tokens})) if tokens else None

    least = max(SHORTEST_CONTEXT_TOKENS, typical or 0)
    if found := longest("max_tokens", least, workload.max_tokens):
        yield _Trial("context", "context.maxTokens", *found)
    below = workload.planned_tokens
    if found := longest("stated_typical_tokens", SHORTEST_CONTEXT_TOKENS, below):
        remark = " if most requests are that short"
        yield _Trial("typicalTokens", "context.typicalTokens", *found, remark)


def _eight_bit_cache(sizing: Sizing) -> Iterator[_Trial]:
    result = _replan(sizing, kv_cache_dtype="fp8")
    yield _Trial("kvCacheDtype", "engine.kvCacheDtype", "fp8", result, " for an 8-bit cache")


def _fewer_sequences(sizing: Sizing) -> Iterator[_Trial]:
    workload = sizing.workload
    counts = range(workload.wanted_seats, workload.pinned_sequences or 0)
    if count := _last_that_fits(sizing, counts, lambda count: {"pinned_sequences": count}):
        result = _replan(sizing, pinned_sequences=count)
        yield _Trial("maxNumSeqs", "engine.overrides.maxNumSeqs", str(count), result)
    if 0 < sizing.running < workload.wanted_seats:
        result = _replan(sizing, concurrency=sizing.running)
        field, remark = "capacity.concurrentRequests", " and run more replicas"
        yield _Trial("concurrency", field, str(sizing.running), result, remark)


def _smaller_batch(sizing: Sizing) -> Iterator[_Trial]:
    """Layers with a window also hold a whole batch of prompt tokens for each request."""
    workload = sizing.workload
    least_tokens = least_batch_tokens(sizing.model.shape)
    tokens = max(SMALL_BATCH_TOKENS, workload.declared_sequences, least_tokens)
    if tokens < sizing.batch.tokens and workload.chunked_prefill:
        result = _replan(sizing, pinned_batch_tokens=tokens)
        field, remark = "engine.overrides.maxNumBatchedTokens", " and read prompts more slowly"
        yield _Trial("maxNumBatchedTokens", field, str(tokens), result, remark)


def _lower_speed(sizing: Sizing) -> Iterator[_Trial]:
    wanted = sizing.workload.wanted_seats
    if sizing.is_too_slow(wanted) and (speed := int(sizing.tokens_per_second(wanted) or 0)):
        result = _replan(sizing, min_tokens_per_second=speed)
        yield _Trial("minTokensPerSecond", "capacity.minTokensPerSecond", str(speed), result)


def _eager_mode(sizing: Sizing) -> Iterator[_Trial]:
    result = _replan(sizing, eager=True)
    yield _Trial("enforceEager", "engine.enforceEager", "true", result, " and decode more slowly")


def _smaller_reserve(sizing: Sizing) -> Iterator[_Trial]:
    percents = range(LEAST_RESERVE_PERCENT, sizing.workload.reserve_percent)
    if percents:
        fitting = _last_that_fits(sizing, percents, lambda percent: {"reserve_percent": percent})
        percent = fitting or LEAST_RESERVE_PERCENT
        result = _replan(sizing, reserve_percent=percent)
        yield _Trial("reserve", "gpu.reservePercent", str(percent), result)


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
            if result.fits and not _is_unsupported(result):
                return


def _more_gpus(sizing: Sizing) -> Iterator[_Trial]:
    pool = sizing.pool
    most = max(pool.max_gpus, GPUS_IN_A_SERVER) if pool.whole_cards else 1
    counts = [
        gpus
        for gpus in valid_gpu_counts(sizing.model.shape, most, sizing.workload.version)
        if gpus > sizing.gpus
    ]
    for gpus in counts:
        result = size(sizing.model, sizing.workload, pool, gpus)
        if result.fits or gpus == counts[-1]:
            remark = f" on a node with {counted(gpus, 'GPU')}" if gpus > pool.max_gpus else ""
            yield _Trial("gpus", "gpu.count", str(gpus), result, remark)
            return


def _cpu_offload(sizing: Sizing) -> Iterator[_Trial]:
    """The least that fits. Anything less than enough is not worth its cost in speed."""
    if sizing.pool.unified_memory:
        return
    most_gib = sizing.model.offloadable_bytes(sizing.gpus) // GIB
    amounts = range(most_gib, sizing.workload.offload_bytes // GIB, -1)

    def changes(gib: int) -> dict[str, int | None]:
        # More offload is slower, so the search is by memory alone.
        return {"offload_bytes": gib * GIB, "min_tokens_per_second": None}

    if gib := _last_that_fits(sizing, amounts, changes):
        result = _replan(sizing, offload_bytes=gib * GIB)
        speed = result.tokens_per_second(1)
        remark = f", at an estimated {speed:.1f} tokens a second" if speed else ", which is slow"
        if speed is None or speed >= _LEAST_OFFLOAD_TOKENS_PER_SECOND:
            yield _Trial(
                "cpuOffload", "engine.cpuOffload", f"{gib}Gi", result, f" of host memory{remark}"
            )


def _larger_gpu(sizing: Sizing, pools: Sequence[GpuPool], gpu: GpuSpec) -> Iterator[_Trial]:
    """One that is at hand if there is one, else one to get."""
    remark = ", a larger GPU" + (", and remove gpu.memory" if gpu.memory else "")
    for candidates in (pools, _CARDS_TO_SUGGEST):
        for pool in sorted(candidates, key=lambda pool: cost(pool, 1)):
            if not is_larger(pool, sizing):
                continue
            result = size(sizing.model, sizing.workload, pool, sizing.gpus)
            if result.fits:
                yield _Trial("largerGpu", "gpu.products", product_name(pool), result, remark)
                return
