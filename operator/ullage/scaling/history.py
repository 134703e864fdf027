"""What the autoscaler remembers between decisions, and the little of it that status keeps."""

from dataclasses import dataclass, field

from ullage.api.scaling import Bursts, ScalingStatus
from ullage.scaling import lull, sleep
from ullage.scaling.bursts import recurring_rate
from ullage.scaling.forecast import Past, extend
from ullage.scaling.samples import Recent, take_sample
from ullage.scaling.signals import Signals
from ullage.scaling.throughput import Learnt, learn


@dataclass(frozen=True)
class History:
    """A value: each decision returns a new one."""

    recent: Recent = field(default_factory=Recent)
    past: Past = field(default_factory=Past)
    learnt: Learnt = field(default_factory=Learnt)
    peaks: lull.Peaks = ()
    active_at: float | None = None
    burst_rate: float = 0.0
    recalled_bursts: Bursts | None = None
    """Those that were seen before a restart."""


def observe(history: History, current: int, signals: Signals, status: ScalingStatus) -> History:
    recent, works = take_sample(history.recent, signals)
    sample, past = recent.samples[-1], history.past
    peaks, active_at, recalled = history.peaks, history.active_at, history.recalled_bursts
    if recent is not history.recent:
        past = extend(past, sample)
        if len(recent.samples) == 1:
            peaks = lull.recall(status.lull, current, sample.at)
            active_at = status.idle_since.timestamp() if status.idle_since else None
            recalled = status.bursts
    is_new_block = past.blocks is not history.past.blocks
    return History(
        recent=recent,
        past=past,
        learnt=learn(history.learnt, works, status.throughput),
        peaks=peaks,
        active_at=sleep.last_active(active_at, signals, sample),
        burst_rate=recurring_rate(past.blocks) if is_new_block else history.burst_rate,
        recalled_bursts=recalled if recalled and recalled.until > signals.now else None,
    )
