"""The replicas that the arriving work needs."""

import math
from collections.abc import Sequence

from ullage.api.scaling import AutoscalingSpec, Throughput
from ullage.api.units import counted
from ullage.scaling.arrivals import BLOCK_SECONDS
from ullage.scaling.forecast import ArrivalForecast
from ullage.scaling.proposal import (
    FAST_GAUGE_SECONDS,
    Proposal,
    describe_queue,
    describe_rate,
    replicas_for,
)
from ullage.scaling.samples import LoadSample, RecentLoad
from ullage.scaling.signals import Phase, Signals

_DRAIN_SECONDS = 120.0
# The forecast's headroom leaves swings of about this many requests a replica to the queue.
_DEPTH_WITHIN_HEADROOM = 2


def propose_by_rate(
    spec: AutoscalingSpec,
    signals: Signals,
    recent: RecentLoad,
    forecast: ArrivalForecast,
    throughput: Throughput,
) -> Proposal:
    # The tokens in one more waiting request on each replica.
    depth_tokens = signals.count(Phase.SERVING) * recent.request_tokens
    backlog = (
        max(0.0, signals.queued_tokens - spec.target_queue_depth * depth_tokens) / _DRAIN_SECONDS
    )
    deeper_tokens = (spec.target_queue_depth - _DEPTH_WITHIN_HEADROOM) * depth_tokens
    headroom = max(0.0, forecast.headroom - deeper_tokens / BLOCK_SECONDS)
    spare = max(headroom - forecast.standard_error, backlog)
    rate = forecast.arriving + forecast.growth
    # A few heavy requests cannot use more replicas than there are requests.
    # Requests that have just left may keep replicas, but add none.
    present, lately = (
        _most_requests(recent.last(FAST_GAUGE_SECONDS)),
        _most_requests(recent.samples),
    )
    replicas, upper_bound = (
        min(
            replicas_for(signals, (rate + more) / throughput.tokens_per_second, throughput.limit),
            math.ceil(requests / (1 + spec.target_queue_depth)),
        )
        for more, requests in ((spare, present), (headroom + forecast.standard_error, lately))
    )

    cause = describe_rate(forecast.arriving, throughput)
    if forecast.growth >= 1:
        cause += f"; {forecast.growth:,.0f} more are expected by the time that one has started"
    if spare >= 1:
        purpose = "the backlog" if spare == backlog else "swings"
        cause += f"; {spare:,.0f} are allowed for {purpose}"
    if rate + spare - forecast.arriving >= 1:
        cause += f"; that makes {rate + spare:,.0f} in all"
    if unserved := sum(sample.unserved_requests for sample in recent.last(FAST_GAUGE_SECONDS)):
        cause += f"; {counted(unserved, 'request')} just went unserved"
    now = recent.samples[-1]
    if now.waiting > spec.target_queue_depth * now.reporting:
        cause = f"{describe_queue(spec, recent)}; {cause}"
        return Proposal(replicas, "QueueDepth", cause, upper_bound=upper_bound)
    return Proposal(replicas, "ArrivalRate", cause, upper_bound=upper_bound)


def _most_requests(samples: Sequence[LoadSample]) -> int:
    unserved = sum(sample.unserved_requests for sample in samples)
    return unserved + max(sample.open_requests for sample in samples)
