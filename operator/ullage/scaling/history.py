"""What the autoscaler remembers between decisions, and the little of it that status keeps."""

from dataclasses import dataclass, field, replace

from ullage.api.scaling import Bursts, ScalingStatus
from ullage.scaling import scale_to_zero, stabilization
from ullage.scaling.arrivals import Arrivals, Span, extend
from ullage.scaling.bursts import recurring_rate
from ullage.scaling.pending import PendingPods, update_pending
from ullage.scaling.samples import RecentLoad, take_sample
from ullage.scaling.saturation import update_saturation
from ullage.scaling.signals import Signals
from ullage.scaling.throughput import ThroughputFit, fit_throughput


@dataclass(frozen=True)
class History:
    """The autoscaler's state for one deployment. Each decision returns a new one."""

    recent: RecentLoad = field(default_factory=RecentLoad)
    arrivals: Arrivals = field(default_factory=Arrivals)
    fitted: ThroughputFit = field(default_factory=ThroughputFit)
    peaks: stabilization.Peaks = ()
    active_at: float | None = None
    burst_rate: float = 0.0
    """In tokens a second."""
    restored_bursts: Bursts | None = None
    """Those that were seen before a restart."""
    template: str | None = None
    durations: stabilization.AnswerDurations = field(default_factory=stabilization.AnswerDurations)
    pending: PendingPods = field(default_factory=PendingPods)

    @property
    def highest_burst_rate(self) -> float:
        restored = self.restored_bursts
        return max(self.burst_rate, restored.tokens_per_second if restored else 0.0)


def without_outdated(
    history: History, status: ScalingStatus, signals: Signals
) -> tuple[History, ScalingStatus]:
    """Estimates from another model, GPU or plan are dropped once a new replica serves."""
    known = history.template or status.template
    if known and signals.template not in (None, known):
        return History(), ScalingStatus(last_decision=status.last_decision)
    return history, status


def observe(history: History, current: int, signals: Signals, status: ScalingStatus) -> History:
    recent, intervals = take_sample(history.recent, signals)
    sample = recent.samples[-1]
    is_new = recent is not history.recent
    template = signals.template or history.template or status.template
    if is_new and len(recent.samples) == 1:
        history = _restored(history.fitted, current, sample.at, status)
    arrivals, burst_rate, restored = history.arrivals, history.burst_rate, history.restored_bursts
    if is_new and sample.arrived_tokens is not None:
        arrivals = extend(arrivals, Span(sample.seconds, sample.arrived_tokens))
    if arrivals.blocks is not history.arrivals.blocks:
        burst_rate = recurring_rate(arrivals.blocks)
    fitted = fit_throughput(history.fitted, intervals, status.throughput, recent.queue_seconds)
    durations = history.durations
    if is_new:
        fitted = replace(fitted, saturation=update_saturation(fitted.saturation, signals, recent))
        durations = stabilization.update_durations(durations, signals, sample)
    return History(
        recent=recent,
        arrivals=arrivals,
        fitted=fitted,
        peaks=history.peaks,
        active_at=scale_to_zero.last_active(history.active_at, signals, sample),
        burst_rate=burst_rate,
        restored_bursts=restored if restored and restored.until > signals.now else None,
        template=template,
        durations=durations,
        pending=update_pending(history.pending, signals),
    )


def _restored(fitted: ThroughputFit, current: int, now: float, status: ScalingStatus) -> History:
    """After a restart or a gap in the readings, go on from status."""
    return History(
        fitted=fitted,
        peaks=stabilization.from_status(status.lull, current, now),
        active_at=status.idle_since.timestamp() if status.idle_since else None,
        restored_bursts=status.bursts,
    )
