"""The replicas that full caches, taken slots or a queue need, whatever the arrival rate says."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ullage.api.scaling import AutoscalingSpec, Limit
from ullage.api.units import counted
from ullage.scaling.proposal import (
    FAST_GAUGE_SECONDS,
    LIMIT_NAMES,
    Proposal,
    describe_queue,
    replicas_for,
)
from ullage.scaling.samples import LoadSample, RecentLoad
from ullage.scaling.signals import Phase, Signals

_CLOSED_LOOP_SECONDS, _CLOSED_LOOP_VARIANCE_SHARE, _STEADY_SHARE = 6.0, 0.05, 0.01
_DEEP_QUEUE_FACTOR = 3
# Where rates are known, the gauges only make up for what those miss.
_SLOW_GAUGE_SECONDS = 20.0
_DRAINING_SHARE = 0.99


def propose_by_occupancy(
    spec: AutoscalingSpec, signals: Signals, recent: RecentLoad, has_rates: bool
) -> Iterator[Proposal]:
    samples = recent.last(_SLOW_GAUGE_SECONDS if has_rates else FAST_GAUGE_SECONDS)
    loads = signals.loads
    reporting = counted(len(loads), "replica")
    occupancy = signals.kv_occupancy
    caches = min(sample.caches for sample in samples)
    replicas = replicas_for(signals, caches / spec.target_kv_occupancy, "KVCache")
    if _is_draining(recent.last(_SLOW_GAUGE_SECONDS)):
        # Caches are full while a backlog drains, which needs no more replicas.
        replicas = min(replicas, len(loads))
    yield Proposal(
        replicas,
        "KVOccupancy",
        f"KV occupancy is {occupancy:.0%} on {reporting} (target {spec.target_kv_occupancy:.0%})",
        "KVCache",
    )
    # A queue reads zero as soon as capacity suffices, so the running requests keep their slots.
    slots = signals.new_capacity.max_num_seqs + spec.target_queue_depth
    replicas = replicas_for(signals, min(sample.running for sample in samples) / slots, "Slots")
    yield Proposal(min(replicas, len(loads)), "QueueDepth", describe_queue(spec, recent), "Slots")


def propose_by_queue(
    spec: AutoscalingSpec, signals: Signals, recent: RecentLoad, has_rates: bool, is_settled: bool
) -> Iterator[Proposal]:
    samples, serving = recent.last(FAST_GAUGE_SECONDS), signals.count(Phase.SERVING)
    waiting = min(sample.shared_waiting + sample.unserved_requests for sample in samples)
    if len(samples) < 2 or waiting <= spec.target_queue_depth * serving:
        return
    if not all(sample.reporting for sample in samples):
        if not has_rates:
            replicas = _for_unmeasured(signals, recent)
            yield Proposal(replicas, "QueueDepth", describe_queue(spec, recent), "KVCache")
    # A queue that requests keep joining grows with time, not with the replicas that it lacks.
    elif _is_closed_loop(recent) or not (is_settled or _may_have_grown(signals, recent)):
        yield _for_seats(spec, signals, recent, waiting)
    elif _is_stuck(spec, recent, serving):
        yield Proposal(serving + 1, "QueueDepth", describe_queue(spec, recent))


def _may_have_grown(signals: Signals, recent: RecentLoad) -> bool:
    """Whether the queue may be more than what arrived together."""
    is_new = round(recent.queue_seconds) <= FAST_GAUGE_SECONDS
    if not signals.has_counters:
        return not is_new
    if is_new and not all(sample.shared_waiting for sample in recent.samples):
        return False
    return any(sample.served_tokens for sample in recent.last(FAST_GAUGE_SECONDS))


def _is_stuck(spec: AutoscalingSpec, recent: RecentLoad, serving: int) -> bool:
    """Whether the queue is not draining. A deep one is given little time to show that."""
    samples = recent.last(_SLOW_GAUGE_SECONDS)
    if min(sample.shared_waiting for sample in samples) <= spec.target_queue_depth * serving:
        samples = recent.last(FAST_GAUGE_SECONDS)
        deep = _DEEP_QUEUE_FACTOR * (1 + spec.target_queue_depth) * serving
        if min(sample.shared_waiting for sample in samples) <= deep:
            return False
    return not _is_draining(samples)


def _for_seats(
    spec: AutoscalingSpec, signals: Signals, recent: RecentLoad, waiting: int
) -> Proposal:
    """A seat for every request, taking those that wait to be as large as those that run."""
    now, slots = recent.samples[-1], signals.new_capacity.max_num_seqs
    seats = (
        max(1, int(min(slots, now.running / now.caches))) if now.caches and now.running else slots
    )
    limit: Limit = "Slots" if seats == slots else "KVCache"
    amount = (now.running + waiting) / (seats + spec.target_queue_depth)
    replicas, words = replicas_for(signals, amount, limit), describe_queue(spec, recent)
    if replicas > (serving := signals.count(Phase.SERVING)):
        cause = f"{words}, and a replica seats {seats}, limited by {LIMIT_NAMES[limit]}"
        return Proposal(replicas, "QueueDepth", cause, limit)
    cause = f"{words}; cache and slots have room, so they wait for prefill"
    return Proposal(serving + 1, "QueueDepth", cause, "Prefill")


def _for_unmeasured(signals: Signals, recent: RecentLoad) -> int:
    """With nothing known of a replica but its cache: room for what arrived together."""
    arrived = sum(sample.arrived_tokens or 0.0 for sample in recent.last(_SLOW_GAUGE_SECONDS))
    tokens = min(signals.queued_tokens, arrived)
    return math.ceil(tokens / (signals.new_capacity.cache_tokens or math.inf))


def _is_closed_loop(recent: RecentLoad) -> bool:
    """Users who wait for their answers ask only as fast as they are served, so rates hide them.

    Their number stays far steadier than it could in an open loop.
    """
    samples = recent.last(_CLOSED_LOOP_SECONDS)
    if recent.watched_seconds < _CLOSED_LOOP_SECONDS - 1:
        return False
    if any(sample.unserved_requests for sample in samples):
        return False
    changes = sum((b.open_requests - a.open_requests) ** 2 for a, b in pairwise(samples))
    if arrivals := sum(sample.arrived_requests for sample in samples[1:]):
        return changes <= _CLOSED_LOOP_VARIANCE_SHARE * arrivals
    # Nothing counts arrivals. The queue is no measure of them, since it may have grown for long.
    # An open loop at full capacity is steady for seconds, but not for as long as it has queued.
    queued = recent.last(max(_CLOSED_LOOP_SECONDS, recent.queue_seconds - _CLOSED_LOOP_SECONDS))
    counts = [sample.open_requests for sample in queued]
    return max(counts) - min(counts) <= 1 + _STEADY_SHARE * samples[-1].running


def _is_draining(samples: Sequence[LoadSample]) -> bool:
    """Replicas have joined, or the requests are getting fewer."""
    first, last = samples[0], samples[-1]
    fewer = last.open_requests < _DRAINING_SHARE * first.open_requests
    return fewer or last.reporting > first.reporting
