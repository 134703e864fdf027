"""The work that arrived in the last half hour, and how unevenly it comes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import NamedTuple

BLOCK_SECONDS = 10.0
"""About as long as caches and queues can absorb a rise in load."""
KEPT_SECONDS = 1800.0

_FINE_SECONDS = 30.0
_MIN_DATA_BLOCKS = 30
_LAG = 3
_OUTLIER_SHARE = 0.15


class Span(NamedTuple):
    """The tokens that arrived in a stretch of time."""

    seconds: float
    tokens: float


@dataclass(frozen=True)
class Arrivals:
    """Oldest first. The latest readings are kept singly, and merged into blocks as they age."""

    blocks: tuple[Span, ...] = ()
    latest: tuple[Span, ...] = ()
    dispersion: float = 0.0
    """The variance of the tokens that arrive in some time, over their mean."""


def extend(arrivals: Arrivals, span: Span) -> Arrivals:
    blocks, latest = arrivals.blocks, (*arrivals.latest, span)
    if sum(each.seconds for each in latest) >= _FINE_SECONDS + BLOCK_SECONDS:
        seconds = tokens = 0.0
        while round(seconds) < BLOCK_SECONDS:
            seconds, tokens = seconds + latest[0].seconds, tokens + latest[0].tokens
            latest = latest[1:]
        blocks = (*blocks, Span(seconds, max(0.0, tokens)))[-round(KEPT_SECONDS / BLOCK_SECONDS) :]
    has_enough_data = sum(block.tokens > 0 for block in blocks) >= _MIN_DATA_BLOCKS
    if has_enough_data and blocks is arrivals.blocks:
        return Arrivals(blocks, latest, arrivals.dispersion)
    squares = [*_squares(blocks), *(() if has_enough_data else _squares(latest))]
    return Arrivals(blocks, latest, _mean_without_outliers(squares))


def _squares(spans: Sequence[Span]) -> Iterator[float]:
    """Squared differences between nearby spans, which a slow trend hardly affects."""
    for one, other in zip(spans, spans[_LAG:], strict=False):
        rates = max(0.0, one.tokens / one.seconds), max(0.0, other.tokens / other.seconds)
        if any(rates):
            exposure = 1 / one.seconds + 1 / other.seconds
            yield (rates[0] - rates[1]) ** 2 / (exposure * sum(rates) / 2)


def _mean_without_outliers(squares: list[float]) -> float:
    """The largest may be steps in the load, so the mean is trimmed, and corrected for that."""
    kept = sorted(squares)[: -max(_LAG, int(_OUTLIER_SHARE * len(squares)))]
    if not kept:
        return 0.0
    share = len(kept) / len(squares)
    edge = NormalDist().inv_cdf((1 + share) / 2)
    return fmean(kept) / (1 - 2 * edge * NormalDist().pdf(edge) / share)
