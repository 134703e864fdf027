"""A need for replicas and its cause. An absolute count, whatever runs or loads now."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ullage.api.scaling import AutoscalingSpec, Limit, Signal, Throughput
from ullage.api.units import counted
from ullage.scaling.samples import Recent, Sample
from ullage.scaling.signals import Capacity, Signals

LASTING_SECONDS = 3.0
# Where rates are known, the gauges only make up for what those miss.
SLOW_GAUGE_SECONDS = 20.0
_EASING_SHARE = 0.99
WORDS_BY_LIMIT: dict[Limit, str] = {
    "KVCache": "KV cache",
    "Slots": "sequence slots",
    "Prefill": "prefill",
    "DecodePace": "decode pace",
}


class Need(NamedTuple):
    replicas: int
    signal: Signal
    cause: str
    limit: Limit | None = None
    in_doubt: int = 0
    """As many may be needed: too unsure to add replicas for, and too likely to remove them."""


def count_for(signals: Signals, amount: float, limit: Limit | None) -> int:
    """`amount` is in new replicas. Those of another plan count at their own capacity."""
    new = _size(signals.new_capacity, limit)
    sizes = [own / new for each in signals.replicas if (own := _size(each.capacity, limit)) and new]
    count = 0
    for size in sorted(sizes):
        if round(amount, 6) > 0:
            count, amount = count + 1, amount - size
    # Rounded first, so that 2.4 / 0.8 needs three replicas and not four.
    return count + max(0, math.ceil(round(amount, 6)))


def rate_words(arriving: float, throughput: Throughput) -> str:
    return (
        f"{arriving:,.0f} tokens a second arrive, and a replica sustains "
        f"{throughput.tokens_per_second:,.0f}, limited by {WORDS_BY_LIMIT[throughput.limit]}"
    )


def _size(capacity: Capacity, limit: Limit | None) -> int:
    if limit == "KVCache":
        return capacity.cache_tokens
    return capacity.max_num_seqs if limit == "Slots" else 1


def is_easing(samples: Sequence[Sample]) -> bool:
    """Replicas have joined, or the requests are getting fewer."""
    first, last = samples[0], samples[-1]
    fewer = last.open_requests < _EASING_SHARE * first.open_requests
    return fewer or last.reporting > first.reporting


def queue_words(spec: AutoscalingSpec, recent: Recent) -> str:
    now = recent.samples[-1]
    return (
        f"queue depth is {now.waiting} on {counted(now.reporting, 'replica')} (target "
        f"{spec.target_queue_depth} each), with {now.running} running"
    )
