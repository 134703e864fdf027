"""What the scaling rules return, and the arithmetic that they share."""

import math
from typing import NamedTuple

from ullage.api.scaling import AutoscalingSpec, Limit, Signal, Throughput
from ullage.api.units import counted
from ullage.scaling.samples import RecentLoad
from ullage.scaling.signals import Capacity, Signals

FAST_GAUGE_SECONDS = 3.0
LIMIT_NAMES: dict[Limit, str] = {
    "KVCache": "KV cache",
    "Slots": "sequence slots",
    "Prefill": "prefill",
    "DecodePace": "decode pace",
}


class Proposal(NamedTuple):
    """A replica count and its cause. It is absolute, whatever runs or loads now."""

    replicas: int
    signal: Signal
    cause: str
    limit: Limit | None = None
    upper_bound: int = 0
    """The count at the top of the estimate's error. It keeps replicas, but adds none."""


def replicas_for(signals: Signals, amount: float, limit: Limit | None) -> int:
    """`amount` is in new replicas. Those of another plan count at their own capacity."""
    new = _size(signals.new_capacity, limit)
    sizes = [own / new for each in signals.replicas if (own := _size(each.capacity, limit)) and new]
    count = 0
    for size in sorted(sizes):
        if round(amount, 6) > 0:
            count, amount = count + 1, amount - size
    # Rounded first, so that 2.4 / 0.8 needs three replicas and not four.
    return count + max(0, math.ceil(round(amount, 6)))


def describe_rate(arriving: float, throughput: Throughput) -> str:
    return (
        f"{arriving:,.0f} tokens a second arrive, and a replica sustains "
        f"{throughput.tokens_per_second:,.0f}, limited by {LIMIT_NAMES[throughput.limit]}"
    )


def _size(capacity: Capacity, limit: Limit | None) -> int:
    if limit == "KVCache":
        return capacity.cache_tokens
    return capacity.max_num_seqs if limit == "Slots" else 1


def describe_queue(spec: AutoscalingSpec, recent: RecentLoad) -> str:
    now = recent.samples[-1]
    return (
        f"queue depth is {now.waiting} on {counted(now.reporting, 'replica')} (target "
        f"{spec.target_queue_depth} each), with {now.running} running"
    )
