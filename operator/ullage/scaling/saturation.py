"""What a replica served while requests were queued, for engines whose steps cannot be timed.

Those are engines that generate nothing, and those that export no token counters.
"""

import math
from dataclasses import dataclass

from ullage.api.scaling import AutoscalingSpec, Limit, Throughput
from ullage.scaling.samples import LoadSample, RecentLoad
from ullage.scaling.signals import Signals

_DECAY_SECONDS = 120.0
_MIN_DATA_SECONDS = 2.0
# Of a replica's cache or slots. With less taken, requests wait for something else.
_LIMITING_SHARE = 0.7


@dataclass(frozen=True)
class Saturation:
    """Decaying sums of the time with a queue, and of the tokens served in it."""

    replica_seconds: float = 0.0
    tokens: float = 0.0
    limit: Limit = "Prefill"


def update_saturation(before: Saturation, signals: Signals, recent: RecentLoad) -> Saturation:
    """Call once for each new sample."""
    pair, now = recent.samples[-2:], recent.samples[-1]
    tokens = now.served_tokens if signals.has_counters else now.relayed_tokens
    is_queued = all(each.shared_waiting > each.reporting == now.reporting > 0 for each in pair)
    if not (is_queued and signals.is_complete):
        return before
    kept = math.exp(-now.seconds / _DECAY_SECONDS)
    return Saturation(
        replica_seconds=kept * before.replica_seconds + now.seconds * now.reporting,
        tokens=kept * before.tokens + tokens,
        limit=_limit(now, signals),
    )


def sustained_in_saturation(saturation: Saturation, spec: AutoscalingSpec) -> Throughput | None:
    if saturation.replica_seconds < _MIN_DATA_SECONDS or saturation.tokens < 1:
        return None
    most = saturation.tokens / saturation.replica_seconds
    return Throughput(tokens_per_second=spec.target_kv_occupancy * most, limit=saturation.limit)


def _limit(sample: LoadSample, signals: Signals) -> Limit:
    limiting = _LIMITING_SHARE * sample.reporting
    if sample.caches >= limiting:
        return "KVCache"
    return "Slots" if sample.running >= limiting * signals.new_capacity.max_num_seqs else "Prefill"
