"""Recurring bursts. Each ends before a replica could start, so replicas are kept for them."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from statistics import fmean

from ullage.api.scaling import Bursts
from ullage.scaling.arrivals import KEPT_SECONDS, Span

# A burst has ended when the rate has fallen to this share of its peak.
_ENDED_SHARE = 0.35
_SMOOTHED_BLOCKS = 3
_COVERED_SHARE = 0.95
_REWRITTEN_AT_RATIO = 1.2


def recurring_rate(blocks: Sequence[Span]) -> float:
    """The second highest peak, unless it is rare. One spike, a step or a slow wave has none."""
    rates = [block.tokens / block.seconds for block in blocks]
    peaks, peak, trough = [0.0, 0.0], 0.0, 0.0
    for end in range(_SMOOTHED_BLOCKS, len(rates) + 1):
        rate = fmean(rates[end - _SMOOTHED_BLOCKS : end])
        if not peak:
            trough = min(trough, rate)
            peak = rate if _ENDED_SHARE * rate > trough else 0.0
        elif rate < _ENDED_SHARE * peak:
            peaks.append(peak)
            peak, trough = 0.0, rate
        else:
            peak = max(peak, rate)
    return min(sorted([*peaks, peak])[-2], sorted(rates)[int(_COVERED_SHARE * len(rates))])


def for_status(rate: float, kept: Bursts | None, now: datetime) -> Bursts | None:
    if not rate:
        return None
    similar = kept and 1 / _REWRITTEN_AT_RATIO < kept.tokens_per_second / rate < _REWRITTEN_AT_RATIO
    if kept and similar and kept.until > now + timedelta(seconds=KEPT_SECONDS / 4):
        return kept
    until = now.replace(microsecond=0) + timedelta(seconds=KEPT_SECONDS / 2)
    return Bursts(tokens_per_second=float(f"{rate:.3g}"), until=until)
