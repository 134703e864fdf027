"""The replica count: up at once, down after a delay, and within the bounds and the GPUs."""

from dataclasses import dataclass, replace
from typing import Literal

from ullage.api.scaling import AutoscalingSpec, ScalingStatus
from ullage.scaling import bursts, scale_to_zero, stabilization, throughput
from ullage.scaling.explanation import describe_load, explain
from ullage.scaling.history import History, observe, without_outdated
from ullage.scaling.pending import placed_if_out_of_gpus
from ullage.scaling.proposal import Proposal
from ullage.scaling.recommendation import Recommendation, recommend
from ullage.scaling.removal import removal_order
from ullage.scaling.signals import Signals

__all__ = ["TICK_SECONDS", "History", "Scaling", "decide_replicas", "removal_order"]

TICK_SECONDS = 1.0

# After a restart, the load is watched for this long before a stored scale-down goes ahead.
_WATCHED_SECONDS = 10.0

HeldBack = Literal["AtMaximum", "NoGpus"]


@dataclass(frozen=True)
class Scaling:
    """One decision, with the status and history to pass to the next."""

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
    recommended = recommend(spec, current, signals, before, history)
    proposal, now = recommended.proposal, signals.now.timestamp()
    kept = _replicas_to_keep(spec, current, signals, proposal)
    peaks = stabilization.record(history.peaks, kept, now, recommended.delay_seconds)
    history = replace(history, peaks=peaks)

    target = _sleep_or_wake(spec, current, signals, proposal, history)
    target = target or _stabilized(spec, current, signals, recommended, history)
    held_back: HeldBack | None = None
    if target.replicas and stabilization.highest(peaks) > spec.max_replicas:
        held_back = "AtMaximum"
    placed = placed_if_out_of_gpus(history.pending, signals)
    if placed is not None and _bounded(spec, target.replicas) > placed:
        held_back, target = "NoGpus", _with_one_pending(target, current, placed)
    target = _within_bounds(spec, target, current)

    status = _status(spec, target.replicas, signals, before, recommended, history)
    if target.replicas != current:
        decision = explain(current, target, signals, recommended, history.recent)
        status = status.model_copy(update={"last_decision": decision})
    return Scaling(target.replicas, status, history, proposal.replicas, held_back)


def _replicas_to_keep(
    spec: AutoscalingSpec, current: int, signals: Signals, proposal: Proposal
) -> int:
    """While a pod cannot be read, every replica may be needed."""
    upper_bound = proposal.upper_bound if signals.is_complete and signals.loads else current
    held = min(upper_bound, current, spec.max_replicas)
    return max(1, spec.min_replicas, proposal.replicas, held)


def _sleep_or_wake(
    spec: AutoscalingSpec, current: int, signals: Signals, proposal: Proposal, history: History
) -> Proposal | None:
    if spec.min_replicas:
        return None
    if current == 0 and scale_to_zero.must_wake(spec, signals):
        cause = "a request arrived" if signals.gateways else "no gateway could wake it"
        if proposal.replicas > 1:
            return Proposal(proposal.replicas, "Wake", f"{cause}; {proposal.cause}")
        return Proposal(1, "Wake", cause)
    if current == 0 or scale_to_zero.may_sleep(spec, signals, history.active_at, history.recent):
        return Proposal(0, "Idle", f"there was no request for {spec.idle_timeout}")
    return None


def _stabilized(
    spec: AutoscalingSpec,
    current: int,
    signals: Signals,
    recommended: Recommendation,
    history: History,
) -> Proposal:
    if recommended.proposal.replicas >= current:
        return recommended.proposal
    delay = recommended.delay_seconds
    replicas, seconds = stabilization.floor(spec, current, signals, history.peaks, delay)
    load = describe_load(signals, recommended, history.recent)
    cause = f"no more were needed for {spec.scale_down_delay or f'{seconds}s'}; {load}"
    if recommended.burst_replicas > replicas:
        replicas = recommended.burst_replicas
        cause += f"; {replicas} are kept for bursts that recur"
    is_low = replicas < min(current, spec.max_replicas) and _has_watched(recommended, history)
    return Proposal(replicas if is_low else current, "LowDemand", cause)


def _has_watched(recommended: Recommendation, history: History) -> bool:
    return history.recent.watched_seconds >= min(_WATCHED_SECONDS, recommended.delay_seconds)


def _with_one_pending(target: Proposal, current: int, placed: int) -> Proposal:
    if target.replicas <= placed + 1:
        return target
    if current <= placed:
        return target._replace(replicas=placed + 1)
    cause = f"only {placed} found a GPU, and one pending pod is enough to ask for a node"
    return Proposal(placed + 1, "NoGpus", cause)


def _bounded(spec: AutoscalingSpec, replicas: int) -> int:
    return max(spec.min_replicas, min(spec.max_replicas, replicas))


def _within_bounds(spec: AutoscalingSpec, target: Proposal, current: int) -> Proposal:
    """A bound that only limits a change is not its cause."""
    replicas = _bounded(spec, target.replicas)
    if min(current, target.replicas) <= replicas <= max(current, target.replicas):
        return target._replace(replicas=replicas)
    cause = f"the bounds are {spec.min_replicas} to {spec.max_replicas}"
    return Proposal(replicas, "Bounds", cause)


def _status(
    spec: AutoscalingSpec,
    replicas: int,
    signals: Signals,
    before: ScalingStatus,
    recommended: Recommendation,
    history: History,
) -> ScalingStatus:
    """Each part is coarse, since each change of status is a write."""
    now = signals.now.timestamp()
    scale_down, idle_since, kept_bursts = before.lull, None, history.restored_bursts
    if _has_watched(recommended, history):
        scale_down = stabilization.for_status(history.peaks, replicas, now)
    if spec.min_replicas == 0 and replicas and history.active_at is not None:
        idle_since = scale_to_zero.for_status(spec, history.active_at, before.idle_since, now)
    if not kept_bursts and recommended.burst_replicas > max(1, spec.min_replicas):
        kept_bursts = bursts.for_status(history.burst_rate, before.bursts, signals.now)
    sustained = throughput.for_status(history.fitted, recommended.throughput, before.throughput)
    return ScalingStatus(
        last_decision=before.last_decision,
        lull=scale_down if recommended.burst_replicas < replicas else None,
        idle_since=idle_since,
        throughput=sustained,
        bursts=kept_bursts,
        template=history.template if sustained or kept_bursts else None,
    )
