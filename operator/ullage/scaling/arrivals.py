"""The work that arrived in the last half hour, and how unevenly it comes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

BLOCK_SECONDS = 10.0
"""About as long as caches and queues can absorb a swell."""
KEPT_SECONDS = 1800.0

_FINE_SECONDS = 30.0
_TELLING_BLOCKS = 9
_LAG = 3
# The mean of the lowest nine tenths of squared normal values.
_TRIMMED_MEAN_SQUARE = 0.62


class Span(NamedTuple):
    seconds: float
    tokens: float


@dataclass(frozen=True)
class Arrivals:
    """Oldest first. The latest readings are kept singly, and merged into blocks as they age."""

    blocks: tuple[Span, ...] = ()
    latest: tuple[Span, ...] = ()
    block_dispersion: float = 0.0

    @property
    def dispersion(self) -> float:
        """The variance of the tokens that arrive in some time, over their mean."""
        return self.block_dispersion or _dispersion(self.latest)


def extend(arrivals: Arrivals, span: Span) -> Arrivals:
    latest = (*arrivals.latest, span)
    if sum(each.seconds for each in latest) < _FINE_SECONDS + BLOCK_SECONDS:
        return replace(arrivals, latest=latest)
    seconds = tokens = 0.0
    while round(seconds) < BLOCK_SECONDS:
        seconds, tokens = seconds + latest[0].seconds, tokens + latest[0].tokens
        latest = latest[1:]
    blocks = (*arrivals.blocks, Span(seconds, max(0.0, tokens)))
    blocks = blocks[-round(KEPT_SECONDS / BLOCK_SECONDS) :]
    is_telling = sum(block.tokens > 0 for block in blocks) >= _TELLING_BLOCKS
    return Arrivals(blocks, latest, _dispersion(blocks) if is_telling else 0.0)


def _dispersion(spans: Sequence[Span]) -> float:
    """From near neighbours and without the largest gaps, so that no trend or step is noise."""
    squares = []
    for one, other in zip(spans, spans[_LAG:], strict=False):
        rates = max(0.0, one.tokens / one.seconds), max(0.0, other.tokens / other.seconds)
        if any(rates):
            exposure = 1 / one.seconds + 1 / other.seconds
            squares.append((rates[0] - rates[1]) ** 2 / (exposure * sum(rates) / 2))
    kept = sorted(squares)[: -max(_LAG, len(squares) // 10)]
    return fmean(kept) / _TRIMMED_MEAN_SQUARE if kept else 0.0
