"""Bursts that keep coming back. Each is over before a replica could start, so some are kept."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from ullage.api.scaling import Bursts
from ullage.scaling.forecast import KEPT_SECONDS

# A burst has ended when the rate has fallen to this share of its peak.
_ENDED_SHARE = 0.4
_REWRITTEN_AT_RATIO = 1.2


def recurring_rate(blocks: Sequence[float]) -> float:
    """The second highest peak. One spike, a step or a slow wave has none."""
    peaks, peak, trough = [0.0, 0.0], 0.0, 0.0
    for rate in blocks:
        if not peak:
            trough = min(trough, rate)
            peak = rate if _ENDED_SHARE * rate > trough else 0.0
        elif rate < _ENDED_SHARE * peak:
            peaks.append(peak)
            peak, trough = 0.0, rate
        else:
            peak = max(peak, rate)
    return sorted([*peaks, peak])[-2]


def worth_keeping(rate: float, kept: Bursts | None, now: datetime) -> Bursts | None:
    """For status, where each change is a write."""
    if not rate:
        return None
    similar = kept and 1 / _REWRITTEN_AT_RATIO < kept.tokens_per_second / rate < _REWRITTEN_AT_RATIO
    if kept and similar and kept.until > now + timedelta(seconds=KEPT_SECONDS / 4):
        return kept
    until = now.replace(microsecond=0) + timedelta(seconds=KEPT_SECONDS / 2)
    return Bursts(tokens_per_second=float(f"{rate:.3g}"), until=until)
