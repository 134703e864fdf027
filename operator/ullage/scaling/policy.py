"""The replica count: up at once to the need, down after a lull, and within what can be had."""

from dataclasses import dataclass, replace
from typing import Literal

from ullage.api.scaling import AutoscalingSpec, ScalingStatus
from ullage.scaling import bursts, lull, sleep, throughput
from ullage.scaling.explanation import Move, explain, lull_words
from ullage.scaling.history import History, observe, without_outdated
from ullage.scaling.outlook import Outlook, look_out
from ullage.scaling.pending import placed_if_out_of_gpus
from ullage.scaling.removal import removal_order
from ullage.scaling.signals import Signals

__all__ = ["TICK_SECONDS", "History", "Scaling", "decide_replicas", "removal_order"]

TICK_SECONDS = 1.0

# After a restart, what status says of a lull is checked for this long before it is acted on.
_WATCHED_SECONDS = 10.0

HeldBack = Literal["AtMaximum", "NoGpus"]


@dataclass(frozen=True)
class Scaling:
    replicas: int
    status: ScalingStatus
    history: History
    needed_replicas: int
    """Before any bound."""
    held_back: HeldBack | None = None


def decide_replicas(
    spec: AutoscalingSpec, current: int, signals: Signals, before: ScalingStatus, history: History
) -> Scaling:
    """`current` includes the pods that are still loading, so one shortfall adds replicas once."""
    history, before = without_outdated(history, before, signals)
    history = observe(history, min(current, spec.max_replicas), signals, before)
    outlook = look_out(spec, current, signals, before, history)
    kept, now = _worth_having(spec, current, signals, outlook), signals.now.timestamp()
    history = replace(history, peaks=lull.note(history.peaks, kept, now, outlook.delay_seconds))

    move = _sleep_or_wake(spec, current, signals, outlook, history)
    move = move or _follow_load(spec, current, signals, outlook, history)
    held_back: HeldBack | None = None
    if move.replicas and lull.highest(history.peaks) > spec.max_replicas:
        held_back = "AtMaximum"
    placed = placed_if_out_of_gpus(history.pending, signals)
    if placed is not None and _bounded(spec, move.replicas) > placed:
        held_back, move = "NoGpus", _with_one_pending(move, current, placed)
    move = _within_bounds(spec, move, current)

    status = _remembered(spec, move.replicas, signals, before, outlook, history)
    if move.replicas != current:
        decision = explain(current, move, signals, outlook, history.recent)
        status = status.model_copy(update={"last_decision": decision})
    return Scaling(move.replicas, status, history, outlook.need.replicas, held_back)


def _worth_having(spec: AutoscalingSpec, current: int, signals: Signals, outlook: Outlook) -> int:
    """What is not known may be as much as there is."""
    in_doubt = outlook.need.in_doubt if signals.is_complete and signals.loads else current
    held = min(in_doubt, current, spec.max_replicas)
    return max(1, spec.min_replicas, outlook.need.replicas, held)


def _sleep_or_wake(
    spec: AutoscalingSpec, current: int, signals: Signals, outlook: Outlook, history: History
) -> Move | None:
    if spec.min_replicas:
        return None
    if current == 0 and sleep.must_wake(spec, signals):
        cause = "a request arrived" if signals.gateways else "no gateway could wake it"
        if outlook.need.replicas > 1:
            return Move(outlook.need.replicas, "Wake", f"{cause}; {outlook.need.cause}")
        return Move(1, "Wake", cause)
    if current == 0 or sleep.may_sleep(spec, signals, history.active_at, history.recent):
        return Move(0, "Idle", f"there was no request for {spec.idle_timeout}")
    return None


def _follow_load(
    spec: AutoscalingSpec, current: int, signals: Signals, outlook: Outlook, history: History
) -> Move:
    need = outlook.need
    if need.replicas >= current:
        return Move(need.replicas, need.signal, need.cause)
    replicas, seconds = lull.floor(spec, current, signals, history.peaks, outlook.delay_seconds)
    cause = lull_words(spec.scale_down_delay or f"{seconds}s", signals, outlook, history.recent)
    if outlook.burst_replicas > replicas:
        replicas = outlook.burst_replicas
        cause += f"; {replicas} are kept for bursts that recur"
    is_low = replicas < min(current, spec.max_replicas) and _is_watched(outlook, history)
    return Move(replicas if is_low else current, "LowDemand", cause)


def _is_watched(outlook: Outlook, history: History) -> bool:
    return history.recent.watched_seconds >= min(_WATCHED_SECONDS, outlook.delay_seconds)


def _with_one_pending(move: Move, current: int, placed: int) -> Move:
    if move.replicas <= placed + 1:
        return move
    if current <= placed:
        return move._replace(replicas=placed + 1)
    cause = f"only {placed} found a GPU, and one pending pod is enough to ask for a node"
    return Move(placed + 1, "NoGpus", cause)


def _bounded(spec: AutoscalingSpec, replicas: int) -> int:
    return max(spec.min_replicas, min(spec.max_replicas, replicas))


def _within_bounds(spec: AutoscalingSpec, move: Move, current: int) -> Move:
    """A bound that only cuts a move short is not its cause."""
    replicas = _bounded(spec, move.replicas)
    if min(current, move.replicas) <= replicas <= max(current, move.replicas):
        return move._replace(replicas=replicas)
    return Move(replicas, "Bounds", f"the bounds are {spec.min_replicas} to {spec.max_replicas}")


def _remembered(
    spec: AutoscalingSpec,
    replicas: int,
    signals: Signals,
    before: ScalingStatus,
    outlook: Outlook,
    history: History,
) -> ScalingStatus:
    """Each part is coarse, since each change of status is a write."""
    now = signals.now
    waiting_lull, idle_since, kept_bursts = before.lull, None, history.recalled_bursts
    if _is_watched(outlook, history):
        waiting_lull = lull.worth_keeping(history.peaks, replicas, now.timestamp())
    if spec.min_replicas == 0 and replicas and history.active_at is not None:
        idle_since = sleep.worth_keeping(
            spec, history.active_at, before.idle_since, now.timestamp()
        )
    if not kept_bursts and outlook.burst_replicas > max(1, spec.min_replicas):
        kept_bursts = bursts.worth_keeping(history.burst_rate, before.bursts, now)
    sustained = throughput.worth_keeping(history.learnt, outlook.throughput, before.throughput)
    return ScalingStatus(
        last_decision=before.last_decision,
        lull=waiting_lull if outlook.burst_replicas < replicas else None,
        idle_since=idle_since,
        throughput=sustained,
        bursts=kept_bursts,
        template=history.template if sustained or kept_bursts else None,
    )
