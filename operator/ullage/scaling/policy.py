"""The replica count: up at once to the need, down after a lull, and within what can be had."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ullage.api.scaling import AutoscalingSpec, ScalingDecision, ScalingStatus, Signal, Throughput
from ullage.api.units import counted
from ullage.scaling import bursts, lull, sleep, throughput
from ullage.scaling.forecast import Forecast, forecast
from ullage.scaling.history import History, observe
from ullage.scaling.need import Need, assess, count_for, rate_words
from ullage.scaling.removal import removal_order
from ullage.scaling.signals import Phase, Signals

__all__ = ["TICK_SECONDS", "History", "Scaling", "decide_replicas", "removal_order"]

TICK_SECONDS = 1.0

_UNMEASURED_START_UP_SECONDS = 120.0
# Long enough for a node autoscaler to have seen the whole shortfall.
_PENDING_SECONDS = 120.0
_SHORTEST_WINDOW_SECONDS, _WINDOW_SECONDS = 3.0, 60.0
_WATCHED_SECONDS = 10.0


@dataclass(frozen=True)
class Scaling:
    replicas: int
    status: ScalingStatus
    history: History
    needed_replicas: int
    """Before any bound."""
    held_back: Literal["AtMaximum", "NoGpus"] | None = None


class _Move(NamedTuple):
    replicas: int
    signal: Signal
    cause: str


@dataclass(frozen=True)
class _View:
    """What one decision rests on."""

    spec: AutoscalingSpec
    signals: Signals
    history: History
    start_up_seconds: float
    delay_seconds: int
    forecast: Forecast | None
    throughput: Throughput | None
    need: Need
    burst_replicas: int


def decide_replicas(
    spec: AutoscalingSpec, current: int, signals: Signals, before: ScalingStatus, history: History
) -> Scaling:
    """`current` includes the pods that are still loading, so one shortfall adds replicas once."""
    view = _view(spec, current, signals, before, observe(history, current, signals, before))
    move = _follow_load(view, current)
    wanted = max(move.replicas, spec.min_replicas)
    held_back: Literal["AtMaximum", "NoGpus"] | None = None
    if view.need.replicas > spec.max_replicas:
        held_back = "AtMaximum"
    if (placed := _placed_if_out_of_gpus(signals)) is not None and wanted > placed:
        held_back = "NoGpus"
        if move.replicas > placed + 1:
            cause = f"only {placed} found a GPU, and one pending pod is enough to ask for a node"
            move = move._replace(replicas=placed + 1)
            move = move if move.replicas > current else _Move(placed + 1, "NoGpus", cause)
    replicas = max(spec.min_replicas, min(spec.max_replicas, move.replicas))
    if not min(current, move.replicas) <= replicas <= max(current, move.replicas) or (
        move.replicas < replicas > current or move.replicas > replicas < current
    ):
        move = _Move(
            replicas, "Bounds", f"the bounds are {spec.min_replicas} to {spec.max_replicas}"
        )
    status = _remembered(view, replicas, before)
    if replicas != current:
        decision = _decision(view, current, move._replace(replicas=replicas))
        status = status.model_copy(update={"last_decision": decision})
    return Scaling(replicas, status, view.history, view.need.replicas, held_back)


def _view(
    spec: AutoscalingSpec, current: int, signals: Signals, before: ScalingStatus, history: History
) -> _View:
    start_up = signals.start_up_seconds or _UNMEASURED_START_UP_SECONDS
    delay = lull.delay_seconds(spec, start_up)
    window = min(_WINDOW_SECONDS, max(_SHORTEST_WINDOW_SECONDS, delay))
    expected = forecast(history.recent, history.past, start_up, window)
    each = throughput.sustained(history.learnt, spec, signals.new_capacity, before.throughput)
    need = _despite_failures(
        assess(spec, signals, history.recent, expected, each), signals, current
    )
    burst_replicas = 0
    if each and spec.scale_down_delay is None:
        recalled = history.recalled_bursts
        rate = max(history.burst_rate, recalled.tokens_per_second if recalled else 0.0)
        burst_replicas = count_for(signals, rate / each.tokens_per_second, each.limit)
    # What is not known may be as much as there is.
    held = need.replicas if signals.is_complete and signals.loads else max(need.replicas, current)
    held = max(1, spec.min_replicas, min(held, spec.max_replicas))
    peaks = lull.note(history.peaks, held, signals.now.timestamp(), delay)
    history = replace(history, peaks=peaks)
    return _View(spec, signals, history, start_up, delay, expected, each, need, burst_replicas)


def _despite_failures(need: Need, signals: Signals, current: int) -> Need:
    """One more stands in for those that fail. While none works, more would only fail too."""
    failing = signals.count(Phase.FAILING)
    if failing and not signals.count(Phase.SERVING):
        return need._replace(replicas=min(need.replicas, current))
    if failing and need.replicas > len(signals.replicas) - failing:
        cause = f"{need.cause}; one stands in for {counted(failing, 'failing replica')}"
        return need._replace(replicas=need.replicas + 1, cause=cause)
    return need


def _follow_load(view: _View, current: int) -> _Move:
    spec, signals, history, need = view.spec, view.signals, view.history, view.need
    if current == 0:
        if sleep.must_wake(spec, signals):
            cause = "a request arrived" if signals.gateways else "no gateway is there to wake it"
            return _Move(max(1, need.replicas), "Wake", cause)
        return _Move(0, "Idle", "")
    active_at = history.active_at
    if spec.min_replicas == 0 and active_at and sleep.may_sleep(spec, signals, active_at):
        return _Move(0, "Idle", f"there was no request for {spec.idle_timeout}")
    if need.replicas > current:
        return _Move(need.replicas, need.signal, need.cause)
    if history.recent.watched_seconds < min(_WATCHED_SECONDS, view.delay_seconds):
        return _Move(current, "LowDemand", "")
    cause = f"no more were needed for {spec.scale_down_delay or f'{view.delay_seconds}s'}; "
    if view.forecast and view.throughput:
        cause += rate_words(view.forecast.arriving, view.throughput)
    else:
        waiting = history.recent.samples[-1].waiting
        cause += f"KV occupancy is {_occupancy(signals):.0%} and queue depth is {waiting}"
    if view.burst_replicas > history.peaks[0][1]:
        cause += f"; {view.burst_replicas} are kept for bursts that recur"
    return _Move(min(current, max(history.peaks[0][1], view.burst_replicas)), "LowDemand", cause)


def _placed_if_out_of_gpus(signals: Signals) -> int | None:
    ages = [each.age_seconds for each in signals.replicas if each.phase is Phase.UNSCHEDULABLE]
    return len(signals.replicas) - len(ages) if max(ages, default=0) >= _PENDING_SECONDS else None


def _remembered(view: _View, replicas: int, before: ScalingStatus) -> ScalingStatus:
    history, now = view.history, view.signals.now
    idle_since = None
    if view.spec.min_replicas == 0 and replicas and history.active_at:
        idle_since = sleep.worth_keeping(history.active_at, before.idle_since, now.timestamp())
    kept_bursts = history.recalled_bursts
    if not kept_bursts and view.burst_replicas > max(1, view.spec.min_replicas):
        kept_bursts = bursts.worth_keeping(history.burst_rate, before.bursts, now)
    is_held = view.burst_replicas >= replicas
    return ScalingStatus(
        last_decision=before.last_decision,
        lull=None if is_held else lull.worth_keeping(history.peaks, replicas, now.timestamp()),
        idle_since=idle_since,
        throughput=throughput.worth_keeping(history.learnt, view.throughput, before.throughput),
        bursts=kept_bursts,
    )


def _decision(view: _View, current: int, move: _Move) -> ScalingDecision:
    recent, each = view.history.recent, view.throughput
    sample = recent.samples[-1]
    return ScalingDecision(
        time=view.signals.now,
        from_replicas=current,
        to_replicas=move.replicas,
        signal=move.signal,
        message=f"Scaled from {current} to {counted(move.replicas, 'replica')}: {move.cause}.",
        reporting_replicas=sample.reporting,
        running_requests=sample.running,
        waiting_requests=sample.waiting,
        kv_occupancy=round(_occupancy(view.signals), 3),
        needed_replicas=view.need.replicas,
        loading_replicas=view.signals.count(Phase.LOADING),
        unserved_requests=sum(sample.unserved_requests for sample in recent.last(10)),
        arriving_tokens_per_second=round(view.forecast.arriving) if view.forecast else None,
        replica_tokens_per_second=round(each.tokens_per_second) if each else None,
        limit=(view.need.limit if move.replicas > current else None) or (each and each.limit),
        start_up_seconds=round(view.start_up_seconds),
    )


def _occupancy(signals: Signals) -> float:
    loads = signals.loads.values()
    return sum(load.kv_occupancy for load in loads) / max(1, len(loads))
