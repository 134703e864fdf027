"""A decision's inputs, as fields and in words."""

from typing import NamedTuple

from ullage.api.scaling import ScalingDecision, Signal
from ullage.api.units import counted
from ullage.scaling.need import rate_words
from ullage.scaling.outlook import Outlook
from ullage.scaling.samples import Recent
from ullage.scaling.signals import Phase, Signals

_UNSERVED_SECONDS = 10.0


class Move(NamedTuple):
    replicas: int
    signal: Signal
    cause: str


def lull_words(delay: str, signals: Signals, outlook: Outlook, recent: Recent) -> str:
    if outlook.forecast and outlook.throughput:
        load = rate_words(outlook.forecast.arriving, outlook.throughput)
    else:
        waiting = recent.samples[-1].waiting
        load = f"KV occupancy is {signals.kv_occupancy:.0%} and queue depth is {waiting}"
    return f"no more were needed for {delay}; {load}"


def explain(
    current: int, move: Move, signals: Signals, outlook: Outlook, recent: Recent
) -> ScalingDecision:
    sample, expected, throughput = recent.samples[-1], outlook.forecast, outlook.throughput
    limit = outlook.need.limit if move.replicas > current else None
    cause, loading = move.cause, signals.count(Phase.LOADING)
    if loading:
        cause += f"; the {current} included {loading} still loading"
    return ScalingDecision(
        time=signals.now,
        from_replicas=current,
        to_replicas=move.replicas,
        signal=move.signal,
        message=f"Scaled from {current} to {counted(move.replicas, 'replica')}: {cause}.",
        reporting_replicas=sample.reporting,
        running_requests=sample.running,
        waiting_requests=sample.waiting,
        kv_occupancy=round(signals.kv_occupancy, 3),
        needed_replicas=outlook.need.replicas,
        loading_replicas=loading,
        unserved_requests=sum(past.unserved_requests for past in recent.last(_UNSERVED_SECONDS)),
        arriving_tokens_per_second=round(expected.arriving) if expected else None,
        replica_tokens_per_second=round(throughput.tokens_per_second) if throughput else None,
        limit=limit or (throughput.limit if throughput else None),
        start_up_seconds=round(outlook.start_up_seconds),
    )
