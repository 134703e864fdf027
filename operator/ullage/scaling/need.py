"""How many replicas the load needs, and why. An absolute count, whatever runs or loads now."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ullage.api.scaling import AutoscalingSpec, Limit, Signal, Throughput
from ullage.api.units import counted
from ullage.scaling.arrivals import BLOCK_SECONDS
from ullage.scaling.forecast import Forecast
from ullage.scaling.samples import Recent, Sample
from ullage.scaling.signals import Capacity, Phase, Signals

_LASTING_SECONDS = 3.0
_STANDING_SECONDS, _STANDING_VARIANCE_SHARE, _STILL_SHARE = 6.0, 0.05, 0.01
# Where rates are known, the gauges only make up for what those miss.
_SLOW_GAUGE_SECONDS = 20.0
_DRAIN_SECONDS = 120.0
_DEEP_QUEUE_FACTOR = 3
# The forecast's headroom leaves swings of about this many requests a replica to the queue.
_DEPTH_WITHIN_HEADROOM = 2
_EASING_SHARE = 0.99
_LIMITS: dict[Limit, str] = {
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


def assess(
    spec: AutoscalingSpec,
    signals: Signals,
    recent: Recent,
    forecast: Forecast | None,
    throughput: Throughput | None,
    is_settled: bool,
) -> Need:
    """The largest of several needs. Of equal ones, the first. `is_settled` is of `throughput`."""
    has_rates = bool(forecast and throughput)
    needs = [
        *_for_queue(spec, signals, recent, has_rates, is_settled),
        *_for_gauges(spec, signals, recent, has_rates),
    ]
    if forecast and throughput:
        needs.append(_for_arrivals(spec, signals, recent, forecast, throughput))
    largest = max(needs, key=lambda need: need.replicas)
    return largest._replace(in_doubt=max(need.in_doubt for need in needs))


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
        f"{throughput.tokens_per_second:,.0f}, limited by {_LIMITS[throughput.limit]}"
    )


def _size(capacity: Capacity, limit: Limit | None) -> int:
    if limit == "KVCache":
        return capacity.cache_tokens
    return capacity.max_num_seqs if limit == "Slots" else 1


def _for_arrivals(
    spec: AutoscalingSpec,
    signals: Signals,
    recent: Recent,
    forecast: Forecast,
    throughput: Throughput,
) -> Need:
    # What one more waiting request on each replica comes to.
    place_tokens = signals.count(Phase.SERVING) * recent.request_tokens
    queued = sum(gateway.queued_tokens for gateway in signals.gateways.values())
    backlog = max(0.0, queued - spec.target_queue_depth * place_tokens) / _DRAIN_SECONDS
    deeper_tokens = (spec.target_queue_depth - _DEPTH_WITHIN_HEADROOM) * place_tokens
    headroom = max(0.0, forecast.headroom - deeper_tokens / BLOCK_SECONDS)
    spare = max(headroom - forecast.doubt, backlog)
    rate = forecast.arriving + forecast.growth
    # However hard few requests work a replica, more replicas than they can occupy are no help.
    # A crowd that has just left may keep replicas, but adds none.
    present, lately = _most_requests(recent.last(_LASTING_SECONDS)), _most_requests(recent.samples)
    replicas, in_doubt = (
        min(
            count_for(signals, (rate + more) / throughput.tokens_per_second, throughput.limit),
            math.ceil(requests / (1 + spec.target_queue_depth)),
        )
        for more, requests in ((spare, present), (headroom + forecast.doubt, lately))
    )

    cause = rate_words(forecast.arriving, throughput)
    if forecast.growth >= 1:
        cause += f"; {forecast.growth:,.0f} more are expected by the time that one has started"
    if spare >= 1:
        purpose = "the backlog" if spare == backlog else "swings"
        cause += f"; {spare:,.0f} are allowed for {purpose}"
    if rate + spare - forecast.arriving >= 1:
        cause += f"; that makes {rate + spare:,.0f} in all"
    if unserved := sum(sample.unserved_requests for sample in recent.last(_LASTING_SECONDS)):
        cause += f"; {counted(unserved, 'request')} just went unserved"
    now = recent.samples[-1]
    if now.waiting > spec.target_queue_depth * now.reporting:
        return Need(
            replicas, "QueueDepth", f"{_queue_words(spec, recent)}; {cause}", None, in_doubt
        )
    return Need(replicas, "ArrivalRate", cause, None, in_doubt)


def _most_requests(samples: Sequence[Sample]) -> int:
    unserved = sum(sample.unserved_requests for sample in samples)
    return unserved + max(sample.open_requests for sample in samples)


def _for_gauges(
    spec: AutoscalingSpec, signals: Signals, recent: Recent, has_rates: bool
) -> Iterator[Need]:
    samples = recent.last(_SLOW_GAUGE_SECONDS if has_rates else _LASTING_SECONDS)
    loads = signals.loads
    reporting = counted(len(loads), "replica")
    occupancy = signals.kv_occupancy
    caches = min(sample.caches for sample in samples)
    replicas = count_for(signals, caches / spec.target_kv_occupancy, "KVCache")
    if _is_easing(recent.last(_SLOW_GAUGE_SECONDS)):
        # Caches are full while a backlog is worked off, and that is no call for more.
        replicas = min(replicas, len(loads))
    yield Need(
        replicas,
        "KVOccupancy",
        f"KV occupancy is {occupancy:.0%} on {reporting} (target {spec.target_kv_occupancy:.0%})",
        "KVCache",
    )
    # A queue reads zero as soon as capacity suffices, so the running requests keep their slots.
    slots = signals.new_capacity.max_num_seqs + spec.target_queue_depth
    replicas = count_for(signals, min(sample.running for sample in samples) / slots, "Slots")
    yield Need(min(replicas, len(loads)), "QueueDepth", _queue_words(spec, recent), "Slots")


def _for_queue(
    spec: AutoscalingSpec, signals: Signals, recent: Recent, has_rates: bool, is_settled: bool
) -> Iterator[Need]:
    samples, serving = recent.last(_LASTING_SECONDS), signals.count(Phase.SERVING)
    waiting = min(sample.shared_waiting + sample.unserved_requests for sample in samples)
    if len(samples) < 2 or waiting <= spec.target_queue_depth * serving:
        return
    if not all(sample.reporting for sample in samples):
        if not has_rates:
            replicas = _for_unmeasured(signals, recent)
            yield Need(replicas, "QueueDepth", _queue_words(spec, recent), "KVCache")
    # A queue that requests keep joining grows with time, not with the replicas that it lacks.
    elif _is_standing(recent) or not (is_settled or _may_have_grown(signals, recent)):
        yield _for_seats(spec, signals, recent, waiting)
    elif _is_stuck(spec, recent, serving):
        yield Need(serving + 1, "QueueDepth", _queue_words(spec, recent))


def _may_have_grown(signals: Signals, recent: Recent) -> bool:
    """Whether the queue may be more than what arrived together."""
    is_new = round(recent.queue_seconds) <= _LASTING_SECONDS
    if not signals.has_counters:
        return not is_new
    if is_new and not all(sample.shared_waiting for sample in recent.samples):
        return False
    return any(sample.served_tokens for sample in recent.last(_LASTING_SECONDS))


def _is_stuck(spec: AutoscalingSpec, recent: Recent, serving: int) -> bool:
    """Whether the queue is not being worked off. A deep one is given little time to show that."""
    samples = recent.last(_SLOW_GAUGE_SECONDS)
    if min(sample.shared_waiting for sample in samples) <= spec.target_queue_depth * serving:
        samples = recent.last(_LASTING_SECONDS)
        deep = _DEEP_QUEUE_FACTOR * (1 + spec.target_queue_depth) * serving
        if min(sample.shared_waiting for sample in samples) <= deep:
            return False
    return not _is_easing(samples)


def _is_easing(samples: Sequence[Sample]) -> bool:
    """Replicas have joined, or the requests are getting fewer."""
    first, last = samples[0], samples[-1]
    fewer = last.open_requests < _EASING_SHARE * first.open_requests
    return fewer or last.reporting > first.reporting


def _for_seats(spec: AutoscalingSpec, signals: Signals, recent: Recent, waiting: int) -> Need:
    """A seat for every request, like those that run."""
    now, slots = recent.samples[-1], signals.new_capacity.max_num_seqs
    seats = (
        max(1, int(min(slots, now.running / now.caches))) if now.caches and now.running else slots
    )
    limit: Limit = "Slots" if seats == slots else "KVCache"
    amount = (now.running + waiting) / (seats + spec.target_queue_depth)
    replicas, words = count_for(signals, amount, limit), _queue_words(spec, recent)
    if replicas > (serving := signals.count(Phase.SERVING)):
        cause = f"{words}, and a replica seats {seats}, limited by {_LIMITS[limit]}"
        return Need(replicas, "QueueDepth", cause, limit)
    cause = f"{words}; cache and slots have room, so they wait for prefill"
    return Need(serving + 1, "QueueDepth", cause, "Prefill")


def _for_unmeasured(signals: Signals, recent: Recent) -> int:
    """With nothing known of a replica but its cache: room for what arrived together."""
    queued = sum(gateway.queued_tokens for gateway in signals.gateways.values())
    arrived = sum(sample.arrived_tokens or 0.0 for sample in recent.last(_SLOW_GAUGE_SECONDS))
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


def _queue_words(spec: AutoscalingSpec, recent: Recent) -> str:
    now = recent.samples[-1]
    return (
        f"queue depth is {now.waiting} on {counted(now.reporting, 'replica')} (target "
        f"{spec.target_queue_depth} each), with {now.running} running"
    )
