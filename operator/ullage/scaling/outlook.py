"""All that one decision rests on."""

from dataclasses import dataclass

from ullage.api.scaling import AutoscalingSpec, ScalingStatus, Throughput
from ullage.api.units import counted
from ullage.scaling.by_gauges import needs_by_gauges
from ullage.scaling.by_queue import needs_by_queue
from ullage.scaling.by_rate import need_by_rate
from ullage.scaling.forecast import Forecast, forecast
from ullage.scaling.history import History
from ullage.scaling.lull import choose_delay_seconds
from ullage.scaling.need import Need, count_for
from ullage.scaling.samples import Recent
from ullage.scaling.signals import Phase, Signals
from ullage.scaling.throughput import borne_out, sustained

_UNMEASURED_START_UP_SECONDS = 120.0
_SHORTEST_WINDOW_SECONDS, _WINDOW_SECONDS = 5.0, 600.0


@dataclass(frozen=True)
class Outlook:
    start_up_seconds: float
    delay_seconds: int
    forecast: Forecast | None
    throughput: Throughput | None
    need: Need
    burst_replicas: int
    """Kept for recurring bursts, if they are there. None are added for them."""


def look_out(
    spec: AutoscalingSpec, current: int, signals: Signals, status: ScalingStatus, history: History
) -> Outlook:
    loading = (each.age_seconds for each in signals.replicas if each.phase is Phase.LOADING)
    start_up = signals.start_up_seconds or max([_UNMEASURED_START_UP_SECONDS, *loading])
    delay = choose_delay_seconds(spec, start_up, history.durations)
    window, burst_rate = _WINDOW_SECONDS, history.highest_burst_rate
    if spec.scale_down_delay is not None:
        # Nothing older than the user's delay may keep a replica.
        window, burst_rate = min(window, max(_SHORTEST_WINDOW_SECONDS, delay)), 0.0
    expected = None
    if history.recent.samples[-1].arrived_tokens is not None:
        expected = forecast(history.arrivals, start_up, window)
    throughput = sustained(history.learnt, spec, signals.new_capacity, status.throughput)
    throughput = throughput and borne_out(throughput, spec, history.recent)
    is_settled = history.learnt.is_settled or status.throughput is not None
    need = assess(spec, signals, history.recent, expected, throughput, is_settled)
    need = _despite_failures(need, signals, current)
    bursts = 0
    if throughput:
        bursts = count_for(signals, burst_rate / throughput.tokens_per_second, throughput.limit)
    return Outlook(start_up, delay, expected, throughput, need, bursts)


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
        *needs_by_queue(spec, signals, recent, has_rates, is_settled),
        *needs_by_gauges(spec, signals, recent, has_rates),
    ]
    if forecast and throughput:
        needs.append(need_by_rate(spec, signals, recent, forecast, throughput))
    largest = max(needs, key=lambda need: need.replicas)
    return largest._replace(in_doubt=max(need.in_doubt for need in needs))


def _despite_failures(need: Need, signals: Signals, current: int) -> Need:
    """One more stands in for those that fail. While none works, more would only fail too."""
    failing = signals.count(Phase.FAILING)
    if failing and not signals.count(Phase.SERVING):
        return need._replace(replicas=min(need.replicas, current))
    if failing and need.replicas > len(signals.replicas) - failing:
        cause = f"{need.cause}; one stands in for {counted(failing, 'failing replica')}"
        return need._replace(replicas=need.replicas + 1, cause=cause)
    return need
