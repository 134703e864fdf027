"""An axis fitted to its data, with round ticks."""

import math
from collections.abc import Sequence

from ullage.plots.panel import Axis

_ROUNDING = 1e-9


class Scale:
    """Maps the values of an axis to its length."""

    def __init__(self, axis: Axis, values: Sequence[float], most_steps: int) -> None:
        self._logarithmic = axis.logarithmic
        stated_low, stated_high = (
            end if end is not None and can_show(axis, end) else None
            for end in (axis.low, axis.high)
        )
        low = min(values, default=1.0) if stated_low is None else stated_low
        high = max(values, default=low) if stated_high is None else stated_high
        if high - low <= abs(low) * _ROUNDING:
            high, stated_high = low * 2 if axis.logarithmic else low + max(1, abs(low) / 10), None
        if axis.logarithmic:
            ticks = _logarithmic_ticks(low, high, most_steps)
        else:
            ticks = _linear_ticks(low, high, most_steps, axis.whole)
        self.low = ticks[0] if stated_low is None else low
        self.high = ticks[-1] if stated_high is None else high
        slack = min(self.high - self.low, abs(self.low) or math.inf) * _ROUNDING
        self.ticks = [tick for tick in ticks if self.low - slack <= tick <= self.high + slack]

    def share(self, value: float) -> float:
        """0 at the low end and 1 at the high end."""
        if self._logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)


def can_show(axis: Axis, value: float) -> bool:
    return math.isfinite(value) and (value > 0 or not axis.logarithmic)


def tick_text(value: float) -> str:
    return f"{value + 0.0:,.10g}"


def _linear_ticks(low: float, high: float, most_steps: int, whole: bool) -> list[float]:
    """From at or below `low` to at or above `high`."""
    least_step = max((high - low) / most_steps, whole)
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= least_step * (1 - _ROUNDING))
    first, last = math.floor(low / step + _ROUNDING), math.ceil(high / step - _ROUNDING)
    return [index * step for index in range(first, last + 1)]


def _logarithmic_ticks(low: float, high: float, most_steps: int) -> list[float]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    stride = math.ceil(max(1, last - first) / most_steps)
    multiples = (1, 2, 5) if 3 * math.log10(high / low) <= most_steps + 2 else (1,)
    ticks = [n * 10.0**power for power in range(first, last + stride, stride) for n in multiples]
    below = [tick for tick in ticks if tick <= low * (1 + _ROUNDING)]
    above = [tick for tick in ticks if tick >= high * (1 - _ROUNDING)]
    return ticks[max(0, len(below) - 1) : len(ticks) - len(above) + 1]
