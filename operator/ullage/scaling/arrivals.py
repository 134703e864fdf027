"""The work that arrived in the last half hour, how unevenly it comes, and its bursts.

A burst ends before a replica could start, so replicas are kept for those that recur.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from statistics import NormalDist, fmean
from typing import NamedTuple

from ullage.api.scaling import Bursts

BLOCK_SECONDS = 10.0
"""About as long as caches and queues can absorb a rise in load."""

_KEPT_SECONDS = 1800.0
_KEPT_BLOCKS = round(_KEPT_SECONDS / BLOCK_SECONDS)
_FINE_SECONDS = 30.0
_MIN_DATA_BLOCKS = 30
_LAG = 3
_OUTLIER_SHARE = 0.15
# A burst has ended when the rate has fallen to this share of its peak.
_ENDED_SHARE = 0.35
_SMOOTHED_BLOCKS = 3
_COVERED_SHARE = 0.95
_REWRITTEN_AT_RATIO = 1.2


class Span(NamedTuple):
    """The tokens that arrived in a stretch of time."""

    seconds: float
    tokens: float


class Arrivals(NamedTuple):
    """Oldest first. The latest readings are kept singly, and merged into blocks as they age."""

    blocks: tuple[Span, ...] = ()
    latest: tuple[Span, ...] = ()
    dispersion: float = 0.0
    """The variance of the tokens that arrive in some time, over their mean."""
    burst_rate: float = 0.0
    """In tokens a second."""


def extend(arrivals: Arrivals, span: Span) -> Arrivals:
    blocks, latest, burst_rate = arrivals.blocks, (*arrivals.latest, span), arrivals.burst_rate
    if sum(each.seconds for each in latest) >= _FINE_SECONDS + BLOCK_SECONDS:
        seconds = tokens = 0.0
        while round(seconds) < BLOCK_SECONDS:
            seconds, tokens = seconds + latest[0].seconds, tokens + latest[0].tokens
            latest = latest[1:]
        blocks = (*blocks, Span(seconds, max(0.0, tokens)))[-_KEPT_BLOCKS:]
        burst_rate = _recurring_rate(blocks)
    has_enough_data = sum(block.tokens > 0 for block in blocks) >= _MIN_DATA_BLOCKS
    if has_enough_data and blocks is arrivals.blocks:
        return arrivals._replace(latest=latest)
    squares = [*_squares(blocks), *(() if has_enough_data else _squares(latest))]
    return Arrivals(blocks, latest, _mean_without_outliers(squares), burst_rate)


def _squares(spans: Sequence[Span]) -> Iterator[float]:
    """Squared differences between nearby spans, which a slow trend hardly affects."""
    rates = [(max(0.0, span.tokens / span.seconds), 1 / span.seconds) for span in spans]
    for (one, exposure), (other, other_exposure) in zip(rates, rates[_LAG:], strict=False):
        if one or other:
            yield (one - other) ** 2 / ((exposure + other_exposure) * (one + other) / 2)


def _mean_without_outliers(squares: list[float]) -> float:
    """The largest may be steps in the load, so the mean is trimmed, and corrected for that."""
    kept = sorted(squares)[: -max(_LAG, int(_OUTLIER_SHARE * len(squares)))]
    if not kept:
        return 0.0
    share = len(kept) / len(squares)
    edge = NormalDist().inv_cdf((1 + share) / 2)
    return fmean(kept) / (1 - 2 * edge * NormalDist().pdf(edge) / share)


def _recurring_rate(blocks: Sequence[Span]) -> float:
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
    if kept and similar and kept.until > now + timedelta(seconds=_KEPT_SECONDS / 4):
        return kept
    until = now.replace(microsecond=0) + timedelta(seconds=_KEPT_SECONDS / 2)
    return Bursts(tokens_per_second=float(f"{rate:.3g}"), until=until)
