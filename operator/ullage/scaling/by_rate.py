"""The replicas that the arriving work needs."""

import math
from collections.abc import Sequence

from ullage.api.scaling import AutoscalingSpec, Throughput
from ullage.api.units import counted
from ullage.scaling.arrivals import BLOCK_SECONDS
from ullage.scaling.forecast import Forecast
from ullage.scaling.need import (
    LASTING_SECONDS,
    Need,
    count_for,
    queue_words,
    rate_words,
)
from ullage.scaling.samples import Recent, Sample
from ullage.scaling.signals import Phase, Signals

_DRAIN_SECONDS = 120.0
# The forecast's headroom leaves swings of about this many requests a replica to the queue.
_DEPTH_WITHIN_HEADROOM = 2


def need_by_rate(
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
    present, lately = _most_requests(recent.last(LASTING_SECONDS)), _most_requests(recent.samples)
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
    if unserved := sum(sample.unserved_requests for sample in recent.last(LASTING_SECONDS)):
        cause += f"; {counted(unserved, 'request')} just went unserved"
    now = recent.samples[-1]
    if now.waiting > spec.target_queue_depth * now.reporting:
        cause = f"{queue_words(spec, recent)}; {cause}"
        return Need(replicas, "QueueDepth", cause, in_doubt=in_doubt)
    return Need(replicas, "ArrivalRate", cause, in_doubt=in_doubt)


def _most_requests(samples: Sequence[Sample]) -> int:
    unserved = sum(sample.unserved_requests for sample in samples)
    return unserved + max(sample.open_requests for sample in samples)
