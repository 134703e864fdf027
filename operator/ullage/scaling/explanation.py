"""A decision's inputs, as fields and in words."""

from ullage.api.scaling import ScalingDecision
from ullage.api.units import counted
from ullage.scaling.proposal import Proposal, describe_rate
from ullage.scaling.recommendation import Recommendation
from ullage.scaling.samples import RecentLoad
from ullage.scaling.signals import Phase, Signals

_UNSERVED_SECONDS = 10.0


def describe_load(signals: Signals, recommended: Recommendation, recent: RecentLoad) -> str:
    if recommended.forecast and recommended.throughput:
        return describe_rate(recommended.forecast.arriving, recommended.throughput)
    waiting = recent.samples[-1].waiting
    return f"KV occupancy is {signals.kv_occupancy:.0%} and queue depth is {waiting}"


def explain(
    current: int,
    target: Proposal,
    signals: Signals,
    recommended: Recommendation,
    recent: RecentLoad,
) -> ScalingDecision:
    sample, expected, throughput = recent.samples[-1], recommended.forecast, recommended.throughput
    limit = recommended.proposal.limit if target.replicas > current else None
    cause, loading = target.cause, signals.count(Phase.LOADING)
    if loading:
        cause += f"; the {current} included {loading} still loading"
    return ScalingDecision(
        time=signals.now,
        from_replicas=current,
        to_replicas=target.replicas,
        signal=target.signal,
        message=f"Scaled from {current} to {counted(target.replicas, 'replica')}: {cause}.",
        reporting_replicas=sample.reporting,
        running_requests=sample.running,
        waiting_requests=sample.waiting,
        kv_occupancy=round(signals.kv_occupancy, 3),
        needed_replicas=recommended.proposal.replicas,
        loading_replicas=loading,
        unserved_requests=sum(past.unserved_requests for past in recent.last(_UNSERVED_SECONDS)),
        arriving_tokens_per_second=round(expected.arriving) if expected else None,
        replica_tokens_per_second=round(throughput.tokens_per_second) if throughput else None,
        limit=limit or (throughput.limit if throughput else None),
        start_up_seconds=round(recommended.start_up_seconds),
    )
