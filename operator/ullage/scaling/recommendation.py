"""The replica count that the load needs now, before bounds and the stabilization window."""

from dataclasses import dataclass

from ullage.api.scaling import AutoscalingSpec, ScalingStatus, Throughput
from ullage.api.units import counted
from ullage.scaling.by_gauges import propose_by_occupancy, propose_by_queue
from ullage.scaling.by_rate import propose_by_rate
from ullage.scaling.forecast import ArrivalForecast, forecast
from ullage.scaling.history import History
from ullage.scaling.proposal import Proposal, replicas_for
from ullage.scaling.samples import RecentLoad
from ullage.scaling.signals import Phase, Signals
from ullage.scaling.stabilization import choose_delay_seconds
from ullage.scaling.throughput import at_least_observed, sustained

_UNMEASURED_START_UP_SECONDS = 120.0
_SHORTEST_WINDOW_SECONDS, _WINDOW_SECONDS = 5.0, 600.0


@dataclass(frozen=True)
class Recommendation:
    """The winning proposal, with the estimates behind it."""

    start_up_seconds: float
    delay_seconds: int
    forecast: ArrivalForecast | None
    throughput: Throughput | None
    proposal: Proposal
    burst_replicas: int
    """Kept for recurring bursts, if they are there. None are added for them."""


def recommend(
    spec: AutoscalingSpec, current: int, signals: Signals, status: ScalingStatus, history: History
) -> Recommendation:
    loading = signals.ages_seconds(Phase.LOADING)
    start_up = signals.start_up_seconds or max([_UNMEASURED_START_UP_SECONDS, *loading])
    delay = choose_delay_seconds(spec, start_up, history.durations)
    window, burst_rate = _WINDOW_SECONDS, history.highest_burst_rate
    if spec.scale_down_delay is not None:
        # Nothing older than the user's delay may keep a replica.
        window, burst_rate = min(window, max(_SHORTEST_WINDOW_SECONDS, delay)), 0.0
    expected = None
    if history.recent.samples[-1].arrived_tokens is not None:
        expected = forecast(history.arrivals, start_up, window)
    throughput = sustained(history.fitted, spec, signals.new_capacity, status.throughput)
    throughput = throughput and at_least_observed(throughput, spec, history.recent)
    is_settled = history.fitted.is_settled or status.throughput is not None
    proposal = largest_proposal(spec, signals, history.recent, expected, throughput, is_settled)
    proposal = _allow_for_failures(proposal, signals, current)
    bursts = 0
    if throughput:
        bursts = replicas_for(signals, burst_rate / throughput.tokens_per_second, throughput.limit)
    return Recommendation(start_up, delay, expected, throughput, proposal, bursts)


def largest_proposal(
    spec: AutoscalingSpec,
    signals: Signals,
    recent: RecentLoad,
    forecast: ArrivalForecast | None,
    throughput: Throughput | None,
    is_settled: bool,
) -> Proposal:
    """Of equal ones, the first. `is_settled` says whether `throughput` rests on enough data."""
    has_rates = bool(forecast and throughput)
    proposals = [
        *propose_by_queue(spec, signals, recent, has_rates, is_settled),
        *propose_by_occupancy(spec, signals, recent, has_rates),
    ]
    if forecast and throughput:
        proposals.append(propose_by_rate(spec, signals, recent, forecast, throughput))
    largest = max(proposals, key=lambda proposal: proposal.replicas)
    return largest._replace(upper_bound=max(proposal.upper_bound for proposal in proposals))


def _allow_for_failures(proposal: Proposal, signals: Signals, current: int) -> Proposal:
    """One extra replica covers for those that fail. While none serves, more would only fail too."""
    failing = signals.count(Phase.FAILING)
    if failing and not signals.count(Phase.SERVING):
        return proposal._replace(replicas=min(proposal.replicas, current))
    if failing and proposal.replicas > len(signals.replicas) - failing:
        cause = f"{proposal.cause}; one stands in for {counted(failing, 'failing replica')}"
        return proposal._replace(replicas=proposal.replicas + 1, cause=cause)
    return proposal
