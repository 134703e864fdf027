"""The arrival rate to be ready for by the time that a new replica could serve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from ullage.scaling.samples import Recent, Sample

BLOCK_SECONDS = 10.0
"""About as long as caches and queues can absorb a swell."""
KEPT_SECONDS = 1200.0

_NOISE_BLOCKS = 30
_SURGE_WINDOWS_SECONDS = (3.0, 6.0, 12.0, 25.0)
_SURGE_DEVIATIONS = 3.0
_HEADROOM_DEVIATIONS = 1.0
_TREND_PARTS = 5
_LEAST_TREND_SECONDS = 150.0
_MOST_GROWTH = 1.0
# The median of the squared difference of two normal values, over their variance.
_MEDIAN_SQUARE = 0.91


@dataclass(frozen=True)
class Past:
    """Tokens a second in blocks of ten seconds, the newest last."""

    blocks: tuple[float, ...] = ()
    open_tokens: float = 0.0
    open_seconds: float = 0.0


@dataclass(frozen=True)
class Forecast:
    """All in tokens a second."""

    arriving: float
    growth: float
    """Expected within one start-up time."""
    headroom: float


def extend(past: Past, sample: Sample) -> Past:
    if sample.arrived_tokens is None:
        return past
    tokens, seconds = past.open_tokens + sample.arrived_tokens, past.open_seconds + sample.seconds
    if round(seconds) < BLOCK_SECONDS:
        return Past(past.blocks, tokens, seconds)
    blocks = (*past.blocks, max(0.0, tokens / seconds))
    return Past(blocks[-round(KEPT_SECONDS / BLOCK_SECONDS) :])


def forecast(
    recent: Recent, past: Past, start_up_seconds: float, window_seconds: float
) -> Forecast | None:
    counted = _counted(recent.last(window_seconds))
    seconds = sum(sample.seconds for sample in counted)
    if len(counted) < 2:
        return None
    level = _rate(counted, drop_highest=seconds < window_seconds / 2)
    dispersion = _dispersion(recent, past)
    arriving = level
    for surge_seconds in _SURGE_WINDOWS_SECONDS:
        surge = _counted(recent.last(surge_seconds))
        if len(surge) > 1 and surge_seconds < seconds:
            rate = _rate(surge, drop_highest=True)
            deviation = math.sqrt(dispersion * level / surge_seconds)
            if rate > level + _SURGE_DEVIATIONS * deviation:
                arriving = max(arriving, rate - math.sqrt(dispersion * rate / surge_seconds))
    growth = _slope(past, start_up_seconds) * (start_up_seconds + window_seconds / 2)
    growth = max(0.0, level + min(growth, _MOST_GROWTH * level) - arriving)
    headroom = _HEADROOM_DEVIATIONS * math.sqrt(dispersion * arriving / BLOCK_SECONDS)
    return Forecast(arriving, growth, min(headroom, arriving))


def _counted(samples: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.arrived_tokens is not None]


def _rate(samples: Sequence[Sample], drop_highest: bool) -> float:
    """What arrives in one instant is a batch, and no rate."""
    flows = [(sample.arrived_tokens or 0.0, sample.seconds) for sample in samples]
    if drop_highest:
        flows.remove(max(flows))
    tokens, seconds = map(math.fsum, zip(*flows, strict=True))
    return max(0.0, tokens / seconds)


def _dispersion(recent: Recent, past: Past) -> float:
    """The variance of the tokens that arrive in some time, over their mean.

    Neighbours are compared, so that neither a trend nor a step is taken for noise.
    """
    amounts = [rate * BLOCK_SECONDS for rate in past.blocks[-_NOISE_BLOCKS:]]
    if len(amounts) <= 6:
        amounts = [max(0.0, sample.arrived_tokens or 0.0) for sample in _counted(recent.samples)]
    squares = [2 * (a - b) ** 2 / (a + b) for a, b in pairwise(amounts) if a + b]
    return median(squares) / _MEDIAN_SQUARE if squares else 0.0


def _slope(past: Past, start_up_seconds: float) -> float:
    """The rise a second that most of the recent past agrees on. A step has none."""
    size = round(max(_LEAST_TREND_SECONDS, start_up_seconds) / _TREND_PARTS / BLOCK_SECONDS)
    size = min(size, len(past.blocks) // _TREND_PARTS)
    if size < 3:
        return 0.0
    blocks = past.blocks[-size * _TREND_PARTS :]
    means = [fmean(blocks[start : start + size]) for start in range(0, len(blocks), size)]
    rises = sorted(after - before for before, after in pairwise(means))
    return rises[1] / (size * BLOCK_SECONDS) if rises[0] > 0 else 0.0
