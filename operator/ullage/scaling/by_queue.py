"""The replicas that a queue needs, where no rate accounts for it."""

import math
from collections.abc import Iterator
from itertools import pairwise

from ullage.api.scaling import AutoscalingSpec, Limit
from ullage.scaling.need import (
    LASTING_SECONDS,
    SLOW_GAUGE_SECONDS,
    WORDS_BY_LIMIT,
    Need,
    count_for,
    is_easing,
    queue_words,
)
from ullage.scaling.samples import Recent
from ullage.scaling.signals import Phase, Signals

_STANDING_SECONDS, _STANDING_VARIANCE_SHARE, _STILL_SHARE = 6.0, 0.05, 0.01
_DEEP_QUEUE_FACTOR = 3


def needs_by_queue(
    spec: AutoscalingSpec, signals: Signals, recent: Recent, has_rates: bool, is_settled: bool
) -> Iterator[Need]:
    samples, serving = recent.last(LASTING_SECONDS), signals.count(Phase.SERVING)
    waiting = min(sample.shared_waiting + sample.unserved_requests for sample in samples)
    if len(samples) < 2 or waiting <= spec.target_queue_depth * serving:
        return
    if not all(sample.reporting for sample in samples):
        if not has_rates:
            replicas = _for_unmeasured(signals, recent)
            yield Need(replicas, "QueueDepth", queue_words(spec, recent), "KVCache")
    # A queue that requests keep joining grows with time, not with the replicas that it lacks.
    elif _is_standing(recent) or not (is_settled or _may_have_grown(signals, recent)):
        yield _for_seats(spec, signals, recent, waiting)
    elif _is_stuck(spec, recent, serving):
        yield Need(serving + 1, "QueueDepth", queue_words(spec, recent))


def _may_have_grown(signals: Signals, recent: Recent) -> bool:
    """Whether the queue may be more than what arrived together."""
    is_new = round(recent.queue_seconds) <= LASTING_SECONDS
    if not signals.has_counters:
        return not is_new
    if is_new and not all(sample.shared_waiting for sample in recent.samples):
        return False
    return any(sample.served_tokens for sample in recent.last(LASTING_SECONDS))


def _is_stuck(spec: AutoscalingSpec, recent: Recent, serving: int) -> bool:
    """Whether the queue is not being worked off. A deep one is given little time to show that."""
    samples = recent.last(SLOW_GAUGE_SECONDS)
    if min(sample.shared_waiting for sample in samples) <= spec.target_queue_depth * serving:
        samples = recent.last(LASTING_SECONDS)
        deep = _DEEP_QUEUE_FACTOR * (1 + spec.target_queue_depth) * serving
        if min(sample.shared_waiting for sample in samples) <= deep:
            return False
    return not is_easing(samples)


def _for_seats(spec: AutoscalingSpec, signals: Signals, recent: Recent, waiting: int) -> Need:
    """A seat for every request, like those that run."""
    now, slots = recent.samples[-1], signals.new_capacity.max_num_seqs
    seats = (
        max(1, int(min(slots, now.running / now.caches))) if now.caches and now.running else slots
    )
    limit: Limit = "Slots" if seats == slots else "KVCache"
    amount = (now.running + waiting) / (seats + spec.target_queue_depth)
    replicas, words = count_for(signals, amount, limit), queue_words(spec, recent)
    if replicas > (serving := signals.count(Phase.SERVING)):
        cause = f"{words}, and a replica seats {seats}, limited by {WORDS_BY_LIMIT[limit]}"
        return Need(replicas, "QueueDepth", cause, limit)
    cause = f"{words}; cache and slots have room, so they wait for prefill"
    return Need(serving + 1, "QueueDepth", cause, "Prefill")


def _for_unmeasured(signals: Signals, recent: Recent) -> int:
    """With nothing known of a replica but its cache: room for what arrived together."""
    queued = sum(gateway.queued_tokens for gateway in signals.gateways.values())
    arrived = sum(sample.arrived_tokens or 0.0 for sample in recent.last(SLOW_GAUGE_SECONDS))
    return math.ceil(min(queued, arrived) / (signals.new_capacity.cache_tokens or math.inf))


def _is_standing(recent: Recent) -> bool:
    """Users who wait for their answers ask only as fast as they are served, so rates hide them.

    Their number stays far steadier than it could if requests came regardless.
    """
    samples = recent.last(_STANDING_SECONDS)
    if recent.watched_seconds < _STANDING_SECONDS - 1:
        return False
    if any(sample.unserved_requests for sample in samples):
        return False
    changes = sum((b.open_requests - a.open_requests) ** 2 for a, b in pairwise(samples))
    if arrivals := sum(sample.arrived_requests for sample in samples[1:]):
        return changes <= _STANDING_VARIANCE_SHARE * arrivals
    # Nothing counts arrivals. The queue is no measure of them, since it may have grown for long.
    # An open load that the replicas just keep up with is still for seconds, but not all along.
    stood = recent.last(max(_STANDING_SECONDS, recent.queue_seconds - _STANDING_SECONDS))
    counts = [sample.open_requests for sample in stood]
    return max(counts) - min(counts) <= 1 + _STILL_SHARE * samples[-1].running
