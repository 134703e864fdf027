"""The arrival rate to be ready for by the time that a new replica could serve.

The rate is averaged over all the time since its last significant change: seconds in a surge,
minutes in a steady load.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ullage.scaling.arrivals import BLOCK_SECONDS, Arrivals, Span

_SHORTEST_SECONDS = 2.5
# What arrives within this many readings is a batch, and does not count as a rate.
_BATCH_READINGS = 2
# In standard deviations.
_STEP_DEVIATIONS = 3.7
_STEP_OVER_TREND_DEVIATIONS = 2.0
_TREND_DEVIATIONS = 2.0
_HEADROOM_DEVIATIONS = 1.3
_SHORTEST_TREND_SECONDS = 90.0
# Even a load without noise must change by a few percent for a while to have stepped.
_LEAST_DISPERSION_SECONDS = 0.005


@dataclass(frozen=True)
class ArrivalForecast:
    """All in tokens a second."""

    arriving: float
    growth: float
    """Expected within one start-up time."""
    headroom: float
    standard_error: float
    """The standard error of `arriving`."""


def forecast(
    arrivals: Arrivals, start_up_seconds: float, window_seconds: float
) -> ArrivalForecast | None:
    spans = _window(arrivals, window_seconds)
    seconds, tokens = _total(spans)
    if seconds < _SHORTEST_SECONDS or len(arrivals.latest) <= _BATCH_READINGS:
        return None
    dispersion = max(arrivals.dispersion, _LEAST_DISPERSION_SECONDS * tokens / seconds)
    while start := _last_step(spans, dispersion):
        spans = spans[start:]
    seconds, tokens = _total(spans)
    mean = max(0.0, tokens / seconds)
    standard_error = math.sqrt(dispersion * mean / seconds)
    slope = _slope(spans) if seconds >= _SHORTEST_TREND_SECONDS else 0.0
    noise_slope = _TREND_DEVIATIONS * standard_error * math.sqrt(12) / seconds
    slope = slope - noise_slope**2 / slope if abs(slope) > noise_slope else 0.0
    arriving = max(0.0, mean + slope * seconds / 2)
    growth = min(arriving, max(0.0, slope) * min(start_up_seconds, seconds))
    headroom = _HEADROOM_DEVIATIONS * math.sqrt(dispersion * (arriving + growth) / BLOCK_SECONDS)
    return ArrivalForecast(arriving, growth, headroom, standard_error)


def _window(arrivals: Arrivals, seconds: float) -> list[Span]:
    """The latest spans, with any batch cut down to the rate around it."""
    rates = sorted((span.tokens / span.seconds for span in arrivals.latest), reverse=True)
    ceiling = max(0.0, rates[_BATCH_READINGS]) if len(rates) > _BATCH_READINGS else math.inf
    latest = (Span(s.seconds, min(s.tokens, ceiling * s.seconds)) for s in arrivals.latest)
    spans = []
    for span in reversed((*arrivals.blocks, *latest)):
        if seconds > 0:
            spans.append(span)
            seconds -= span.seconds
    return spans[::-1]


def _total(spans: Sequence[Span]) -> Span:
    return Span(sum(span.seconds for span in spans), sum(span.tokens for span in spans))


def _last_step(spans: Sequence[Span], dispersion: float) -> int:
    """Where two levels explain the arrivals clearly better than one, and than a line. Else 0."""
    seconds, tokens = _total(spans)
    if tokens <= 0:
        return 0
    mean, best, start = tokens / seconds, 0.0, 0
    early_seconds = early_tokens = 0.0
    for index, span in enumerate(spans, start=1):
        early_seconds, early_tokens = early_seconds + span.seconds, early_tokens + span.tokens
        late_seconds, late_tokens = seconds - early_seconds, tokens - early_tokens
        if late_seconds < _SHORTEST_SECONDS:
            break
        gain = _likelihood_gain(early_tokens, early_tokens / early_seconds, mean)
        gain += _likelihood_gain(late_tokens, late_tokens / late_seconds, mean)
        if gain > best:
            best, start = gain, index
    if best < _STEP_DEVIATIONS**2 * dispersion:
        return 0
    is_trend = seconds >= _SHORTEST_TREND_SECONDS and _is_on_a_line(spans, dispersion, best)
    return 0 if is_trend else start


def _is_on_a_line(spans: Sequence[Span], dispersion: float, step_gain: float) -> bool:
    """Whether a line does about as well as the best step, and no recent stretch is far off it."""
    seconds, tokens = _total(spans)
    mean = tokens / seconds
    slope = max(-2 * mean / seconds, min(2 * mean / seconds, _slope(spans)))
    gain = expected = excess = 0.0
    for span, at in zip(reversed(spans), reversed(_midpoints(spans)), strict=True):
        rate = mean + slope * at
        gain += _likelihood_gain(span.tokens, rate, mean)
        expected += rate * span.seconds
        excess += span.tokens - rate * span.seconds
        if excess**2 > _STEP_DEVIATIONS**2 * dispersion * (expected + max(0.0, excess)):
            return False
    return step_gain - gain <= _STEP_OVER_TREND_DEVIATIONS**2 * dispersion


def _likelihood_gain(tokens: float, rate: float, mean: float) -> float:
    """Twice the log of how much likelier Poisson arrivals are at that rate than at the mean."""
    return 2 * tokens * math.log(rate / mean) if tokens > 0 and rate > 0 else 0.0


def _midpoints(spans: Sequence[Span]) -> list[float]:
    """In seconds from the middle of them all."""
    at, midpoints = -_total(spans).seconds / 2, []
    for span in spans:
        midpoints.append(at + span.seconds / 2)
        at += span.seconds
    return midpoints


def _slope(spans: Sequence[Span]) -> float:
    timed = list(zip(spans, _midpoints(spans), strict=True))
    spread = sum(span.seconds * at * at for span, at in timed)
    return sum(span.tokens * at for span, at in timed) / spread if spread else 0.0
