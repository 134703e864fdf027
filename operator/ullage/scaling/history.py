"""What the autoscaler remembers between decisions, and the little of it that status keeps."""

from dataclasses import dataclass, field

from ullage.api.scaling import Bursts, ScalingStatus
from ullage.scaling import lull, sleep
from ullage.scaling.arrivals import Arrivals, Span, extend
from ullage.scaling.bursts import recurring_rate
from ullage.scaling.samples import Recent, take_sample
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

    @property
    def highest_burst_rate(self) -> float:
        recalled = self.recalled_bursts
        return max(self.burst_rate, recalled.tokens_per_second if recalled else 0.0)


def observe(history: History, current: int, signals: Signals, status: ScalingStatus) -> History:
    recent, works = take_sample(history.recent, signals)
    sample = recent.samples[-1]
    is_new = recent is not history.recent
    if is_new and len(recent.samples) == 1:
        history = _recalled(history.learnt, current, sample.at, status)
    arrivals, burst_rate, recalled = history.arrivals, history.burst_rate, history.recalled_bursts
    if is_new and sample.arrived_tokens is not None:
        arrivals = extend(arrivals, Span(sample.seconds, sample.arrived_tokens))
    if arrivals.blocks is not history.arrivals.blocks:
        burst_rate = recurring_rate(arrivals.blocks)
    return History(
        recent=recent,
        arrivals=arrivals,
        learnt=learn(history.learnt, works, status.throughput, recent.queue_seconds),
        peaks=history.peaks,
        active_at=sleep.last_active(history.active_at, signals, sample),
        burst_rate=burst_rate,
        recalled_bursts=recalled if recalled and recalled.until > signals.now else None,
    )


def _recalled(learnt: Learnt, current: int, now: float, status: ScalingStatus) -> History:
    """After a time that was not watched."""
    return History(
        learnt=learnt,
        peaks=lull.recall(status.lull, current, now),
        active_at=status.idle_since.timestamp() if status.idle_since else None,
        recalled_bursts=status.bursts,
    )
