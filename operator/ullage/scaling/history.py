"""What the autoscaler remembers between decisions, and the little of it that status keeps."""

from dataclasses import dataclass, field, replace

from ullage.api.scaling import Bursts, ScalingStatus
from ullage.scaling import lull, sleep
from ullage.scaling.arrivals import Arrivals, Span, extend
from ullage.scaling.bursts import recurring_rate
from ullage.scaling.pending import Pending, note_pending
from ullage.scaling.samples import Recent, take_sample
from ullage.scaling.saturation import note_saturation
from ullage.scaling.signals import Signals
from ullage.scaling.throughput import Learnt, learn


@dataclass(frozen=True)
class History:
    """A value: each decision returns a new one."""

    recent: Recent = field(default_factory=Recent)
    arrivals: Arrivals = field(default_factory=Arrivals)
    learnt: Learnt = field(default_factory=Learnt)
    peaks: lull.Peaks = ()
    active_at: float | None = None
    burst_rate: float = 0.0
    """In tokens a second."""
    recalled_bursts: Bursts | None = None
    """Those that were seen before a restart."""
    template: str | None = None
    durations: lull.Durations = field(default_factory=lull.Durations)
    pending: Pending = field(default_factory=Pending)

    @property
    def highest_burst_rate(self) -> float:
        recalled = self.recalled_bursts
        return max(self.burst_rate, recalled.tokens_per_second if recalled else 0.0)


def without_outdated(
    history: History, status: ScalingStatus, signals: Signals
) -> tuple[History, ScalingStatus]:
    """What was learnt on another model, GPU or plan is dropped once a new replica serves."""
    known = history.template or status.template
    if known and signals.template not in (None, known):
        return History(), ScalingStatus(last_decision=status.last_decision)
    return history, status


def observe(history: History, current: int, signals: Signals, status: ScalingStatus) -> History:
    recent, works = take_sample(history.recent, signals)
    sample = recent.samples[-1]
    is_new = recent is not history.recent
    template = signals.template or history.template or status.template
    if is_new and len(recent.samples) == 1:
        history = _recalled(history.learnt, current, sample.at, status)
    arrivals, burst_rate, recalled = history.arrivals, history.burst_rate, history.recalled_bursts
    if is_new and sample.arrived_tokens is not None:
        arrivals = extend(arrivals, Span(sample.seconds, sample.arrived_tokens))
    if arrivals.blocks is not history.arrivals.blocks:
        burst_rate = recurring_rate(arrivals.blocks)
    learnt = learn(history.learnt, works, status.throughput, recent.queue_seconds)
    durations = history.durations
    if is_new:
        learnt = replace(learnt, saturation=note_saturation(learnt.saturation, signals, recent))
        durations = lull.note_durations(durations, signals, sample)
    return History(
        recent=recent,
        arrivals=arrivals,
        learnt=learnt,
        peaks=history.peaks,
        active_at=sleep.last_active(history.active_at, signals, sample),
        burst_rate=burst_rate,
        recalled_bursts=recalled if recalled and recalled.until > signals.now else None,
        template=template,
        durations=durations,
        pending=note_pending(history.pending, signals),
    )


def _recalled(learnt: Learnt, current: int, now: float, status: ScalingStatus) -> History:
    """After a time that was not watched."""
    return History(
        learnt=learnt,
        peaks=lull.recall(status.lull, current, now),
        active_at=status.idle_since.timestamp() if status.idle_since else None,
        recalled_bursts=status.bursts,
    )
