"""The change to the spec that lifts a ceiling, or the finding that none does. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from ullage.api.units import counted, divide_up
from ullage.loadtest.ceiling import Case
from ullage.loadtest.records import Ceiling, Change, Step, Subject
from ullage.loadtest.reserve import Reserve

_TYPICAL, _RESERVE, _CONCURRENT = (
    "context.typicalTokens",
    "gpu.reservePercent",
    "capacity.concurrentRequests",
)
_BLOCK_TOKENS = 16
_SAME_LENGTH_SHARE = 0.1
# A plan is judged by the low bound of its cache, and more sequences take some of that.
_LOW_BOUND_SHARE, _LEFT_BY_MORE_SEQUENCES = 0.9, 0.95
_PINS_OF_MEMORY = ("gpuMemoryUtilization", "kvCacheMemory")


class Advice(NamedTuple):
    words: str
    changes: Sequence[Change] = ()
    needs_hardware: bool = False


def advise(ceiling: Ceiling | None, case: Case, reserve: Reserve) -> Advice:
    if ceiling == "cache":
        return _for_cache(case, reserve)
    if ceiling == "slots":
        return _for_slots(case)
    if ceiling == "compute":
        return _for_compute(case)
    if ceiling == "errors":
        return Advice(_for_failures(case.step))
    return Advice("Nothing can be advised until the cause is known; the notes say what is missing.")


def restore_reserve(subject: Subject, reserve: Reserve) -> Advice | None:
    if (percent := reserve.needed_percent) is None:
        return None
    if pin := _pin_of_memory(subject):
        return Advice(f"Lower or remove engine.overrides.{pin}, which overrules the reserve.")
    why = "The reserve did not hold. A larger one is taken from the cache."
    words = "Raise the reserve, or move whatever else uses the GPU."
    return Advice(words, [Change(field=_RESERVE, current=reserve.percent, value=percent, why=why)])


def _for_failures(step: Step) -> str:
    if "host_memory" in step.ooms_by_phase:
        return (
            "The host's memory ran out, which no reserve on the GPU mends. Raise the memory in "
            "podTemplate.resources."
        )
    if step.ooms:
        return "`ullage status` has the cause of the OOM, and the remedies for it."
    if step.errors:
        return "Mend the failures first: `ullage diagnose` explains an engine's log."
    if not step.output_tokens_per_second:
        return "Every request was refused, so check that the model is still ready."
    return "Raise the limit that refused the requests, such as the queue's bounds."


def _for_cache(case: Case, reserve: Reserve) -> Advice:
    subject, changes = case.subject, _true_length(case)
    smaller = None if _pin_of_memory(subject) else reserve.sufficient_percent
    if smaller is not None and (gain := _seats_gained(case, reserve, smaller)):
        why = f"This load left the reserve free. Each replica seats about {gain:,} more."
        change = Change(field=_RESERVE, current=reserve.percent, value=smaller, why=why)
        words = "Give part of the reserve to the cache and test again, with your longest prompts."
        return Advice(words, [change, *changes])
    words = (
        "Only more hardware seats more such requests: more replicas, or more GPU memory for each. "
        "Short of that, an 8-bit cache (engine.kvCacheDtype: fp8) or smaller weights make room."
    )
    if reserve.held is None:
        words += " A smaller reserve might too, but GPU memory was not measured."
    return Advice(words, changes, needs_hardware=True)


def _for_slots(case: Case) -> Advice:
    subject, seats = case.subject, _seats(case)
    wanted = min(divide_up(case.step.users, case.replicas), seats or case.step.users)
    if wanted <= case.running:
        words = "The cache would not seat more either, so only more replicas or GPU memory help."
        return Advice(words, needs_hardware=True)
    if "maxNumSeqs" in subject.overrides:
        return Advice(f"Remove engine.overrides.maxNumSeqs, or raise it to {wanted} or more.")
    changes = []
    if subject.typical_tokens != case.request_tokens:
        changes.append(_typical(case, "Slots are planned from the seats at this length."))
    if (subject.concurrent_requests or 0) < wanted:
        why = "A replica then gets at least this many slots, which its cache holds."
        changes.append(_concurrent(subject, wanted, why))
    elif seats and (subject.concurrent_requests or 0) > seats:
        changes.append(_concurrent(subject, seats, "No more of this length fit a replica."))
    words = "The cache has room, so allow more sequences and test again."
    if subject.budget is None:
        words += f" Outside Ullage, raise --max-num-seqs to {wanted} or more."
    if subject.min_tokens_per_second:
        words += " capacity.minTokensPerSecond also caps them, and may have to be lowered."
    return Advice(words, changes)


def _for_compute(case: Case) -> Advice:
    if case.step.users <= case.replicas:
        words = (
            "A replica is too slow even for one user, so more replicas will not help. Only faster "
            "GPUs, more GPUs a replica or a smaller model will."
        )
    else:
        words = "Only more hardware will help: more replicas or faster GPUs. More cache will not."
    return Advice(words, needs_hardware=True)


def _true_length(case: Case) -> list[Change]:
    """A deployment that counts its seats at another length promises the wrong number."""
    subject, seats = case.subject, _seats(case)
    if subject.typical_tokens is None and subject.budget is None:
        return []
    changes = []
    gap_tokens = abs((subject.typical_tokens or 0) - case.request_tokens)
    if gap_tokens > _SAME_LENGTH_SHARE * case.request_tokens:
        changes.append(_typical(case, "It adds no cache, but seats are then counted truly."))
        if seats and (subject.concurrent_requests or 0) > seats:
            why = f"A replica seats {counted(seats, 'request')} of that length; more would not fit."
            changes.append(_concurrent(subject, seats, why))
    return changes


def _seats(case: Case) -> int | None:
    """Those that a plan at this length can be relied on to find."""
    subject = case.subject
    if not subject.kv_cache_tokens:
        return None
    low_tokens = subject.kv_cache_low_tokens or _LOW_BOUND_SHARE * subject.kv_cache_tokens
    cache_tokens = _LEFT_BY_MORE_SEQUENCES * min(low_tokens, subject.kv_cache_tokens)
    seat_tokens = divide_up(case.request_tokens, _BLOCK_TOKENS) * _BLOCK_TOKENS
    return max(1, int(cache_tokens // seat_tokens))


def _seats_gained(case: Case, reserve: Reserve, percent: int) -> int:
    subject = case.subject
    if not (subject.budget and subject.budget.kv_cache_bytes and subject.kv_cache_tokens):
        return 0
    freed_bytes = (reserve.memory_bytes or 0) * ((reserve.percent or 0) - percent) / 100
    seats = subject.kv_cache_tokens / case.request_tokens
    return int(seats * (1 + freed_bytes / subject.budget.kv_cache_bytes)) - int(seats)


def _pin_of_memory(subject: Subject) -> str | None:
    return next((pin for pin in _PINS_OF_MEMORY if pin in subject.overrides), None)


def _typical(case: Case, effect: str) -> Change:
    return Change(
        field=_TYPICAL,
        current=case.subject.typical_tokens,
        value=case.request_tokens,
        why=f"The mean request of this test, prompt plus output. {effect}",
    )


def _concurrent(subject: Subject, requests: int, why: str) -> Change:
    return Change(field=_CONCURRENT, current=subject.concurrent_requests, value=requests, why=why)
