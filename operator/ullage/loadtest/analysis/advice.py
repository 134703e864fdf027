"""The change to the spec that removes a bottleneck, unless only hardware can. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from ullage.api.units import counted, divide_up
from ullage.loadtest.analysis.bottleneck import MissedStep
from ullage.loadtest.analysis.reserve import ReserveUse
from ullage.loadtest.results import BottleneckKind, ServerInfo, SpecChange, StepResult

_RESERVE = "gpu.reservePercent"
_BLOCK_TOKENS = 16
_SAME_LENGTH_SHARE = 0.1
# A plan is judged by the low bound of its cache, and more sequences take some of that.
_LOW_BOUND_SHARE, _LEFT_BY_MORE_SEQUENCES = 0.9, 0.95
_MEMORY_OVERRIDES = ("gpuMemoryUtilization", "kvCacheMemory")


class TuningAdvice(NamedTuple):
    text: str
    changes: Sequence[SpecChange] = ()
    needs_hardware: bool = False


def advise(
    bottleneck: BottleneckKind | None, missed: MissedStep, reserve: ReserveUse
) -> TuningAdvice:
    if bottleneck == "cache":
        return _for_cache(missed, reserve)
    if bottleneck == "slots":
        return _for_slots(missed)
    if bottleneck == "compute":
        return _for_compute(missed)
    if bottleneck == "errors":
        return TuningAdvice(_for_failures(missed.step))
    return TuningAdvice(
        "Nothing can be advised until the cause is known; the notes say what is missing."
    )


def restore_reserve(info: ServerInfo, reserve: ReserveUse) -> TuningAdvice | None:
    if (percent := reserve.needed_percent) is None:
        return None
    if override := _memory_override(info):
        return TuningAdvice(
            f"Lower or remove engine.overrides.{override}, which overrules the reserve."
        )
    why = "The reserve did not hold. A larger one is taken from the cache."
    text = "Raise the reserve, or move whatever else uses the GPU."
    return TuningAdvice(
        text, [SpecChange(field=_RESERVE, current=reserve.percent, value=percent, why=why)]
    )


def _for_failures(step: StepResult) -> str:
    if "host_memory" in step.ooms_by_phase:
        return (
            "The host's memory ran out, which no reserve on the GPU fixes. Raise the memory in "
            "podTemplate.resources."
        )
    if step.ooms:
        return "`ullage status` has the cause of the OOM, and the remedies for it."
    if step.errors:
        return "Fix the failures first: `ullage diagnose` explains an engine's log."
    if not step.output_tokens_per_second:
        return "Every request was refused, so check that the model is still ready."
    return "Raise the limit that refused the requests, such as the queue's bounds."


def _for_cache(missed: MissedStep, reserve: ReserveUse) -> TuningAdvice:
    info, changes = missed.info, _correct_typical_tokens(missed)
    smaller = None if _memory_override(info) else reserve.sufficient_percent
    if smaller is not None and (gain := _seats_gained(missed, reserve, smaller)):
        why = f"This load left the reserve free. Each replica seats about {gain:,} more."
        change = SpecChange(field=_RESERVE, current=reserve.percent, value=smaller, why=why)
        text = "Give part of the reserve to the cache and test again, with your longest prompts."
        return TuningAdvice(text, [change, *changes])
    text = (
        "Only more hardware seats more such requests: more replicas, or more GPU memory for each. "
        "Short of that, an 8-bit cache (engine.kvCacheDtype: fp8) or smaller weights make room."
    )
    if reserve.held is None:
        text += " A smaller reserve might too, but GPU memory was not measured."
    return TuningAdvice(text, changes, needs_hardware=True)


def _for_slots(missed: MissedStep) -> TuningAdvice:
    info, seats = missed.info, _seats(missed)
    wanted = min(divide_up(missed.step.users, missed.replicas), seats or missed.step.users)
    if wanted <= missed.running:
        text = "The cache would not seat more either, so only more replicas or GPU memory help."
        return TuningAdvice(text, needs_hardware=True)
    if "maxNumSeqs" in info.overrides:
        return TuningAdvice(f"Remove engine.overrides.maxNumSeqs, or raise it to {wanted} or more.")
    changes = []
    if info.typical_tokens != missed.request_tokens:
        changes.append(_typical(missed, "Slots are planned from the seats at this length."))
    if (info.concurrent_requests or 0) < wanted:
        why = "A replica then gets at least this many slots, which its cache holds."
        changes.append(_concurrent(info, wanted, why))
    elif seats and (info.concurrent_requests or 0) > seats:
        changes.append(_concurrent(info, seats, "No more of this length fit a replica."))
    text = "The cache has room, so allow more sequences and test again."
    if info.budget is None:
        text += f" Outside Ullage, raise --max-num-seqs to {wanted} or more."
    if info.min_tokens_per_second:
        text += " capacity.minTokensPerSecond also caps them, and may have to be lowered."
    return TuningAdvice(text, changes)


def _for_compute(missed: MissedStep) -> TuningAdvice:
    if missed.step.users <= missed.replicas:
        text = (
            "A replica is too slow even for one user, so more replicas will not help. Only faster "
            "GPUs, more GPUs a replica or a smaller model will."
        )
    else:
        text = "Only more hardware will help: more replicas or faster GPUs. More cache will not."
    return TuningAdvice(text, needs_hardware=True)


def _correct_typical_tokens(missed: MissedStep) -> list[SpecChange]:
    """A deployment that counts its seats at another length promises the wrong number."""
    info, seats = missed.info, _seats(missed)
    if info.typical_tokens is None and info.budget is None:
        return []
    changes = []
    gap_tokens = abs((info.typical_tokens or 0) - missed.request_tokens)
    if gap_tokens > _SAME_LENGTH_SHARE * missed.request_tokens:
        changes.append(_typical(missed, "It adds no cache, but seats are then counted truly."))
        if seats and (info.concurrent_requests or 0) > seats:
            why = f"A replica seats {counted(seats, 'request')} of that length; more would not fit."
            changes.append(_concurrent(info, seats, why))
    return changes


def _seats(missed: MissedStep) -> int | None:
    """Those that a plan at this length can be relied on to find."""
    info = missed.info
    if not info.kv_cache_tokens:
        return None
    low_tokens = info.kv_cache_low_tokens or _LOW_BOUND_SHARE * info.kv_cache_tokens
    cache_tokens = _LEFT_BY_MORE_SEQUENCES * min(low_tokens, info.kv_cache_tokens)
    seat_tokens = divide_up(missed.request_tokens, _BLOCK_TOKENS) * _BLOCK_TOKENS
    return max(1, int(cache_tokens // seat_tokens))


def _seats_gained(missed: MissedStep, reserve: ReserveUse, percent: int) -> int:
    info = missed.info
    if not (info.budget and info.budget.kv_cache_bytes and info.kv_cache_tokens):
        return 0
    freed_bytes = (reserve.memory_bytes or 0) * ((reserve.percent or 0) - percent) / 100
    seats = info.kv_cache_tokens / missed.request_tokens
    return int(seats * (1 + freed_bytes / info.budget.kv_cache_bytes)) - int(seats)


def _memory_override(info: ServerInfo) -> str | None:
    return next((override for override in _MEMORY_OVERRIDES if override in info.overrides), None)


def _typical(missed: MissedStep, effect: str) -> SpecChange:
    return SpecChange(
        field="context.typicalTokens",
        current=missed.info.typical_tokens,
        value=missed.request_tokens,
        why=f"The mean request of this test, prompt plus output. {effect}",
    )


def _concurrent(info: ServerInfo, requests: int, why: str) -> SpecChange:
    field = "capacity.concurrentRequests"
    return SpecChange(field=field, current=info.concurrent_requests, value=requests, why=why)
