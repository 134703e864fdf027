"""What a plot shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    label: str
    """Series with one label look alike in every panel. An empty one stays out of the legend."""
    points: Sequence[tuple[float, float | None]]
    """Joined in this order. None, NaN and infinity leave a gap."""
    style: Literal["line", "steps", "points", "joined points"] = "line"
    """With steps, a value holds until the next point."""
    dashed: bool = False

    @property
    def has_markers(self) -> bool:
        return self.style in ("points", "joined points")


@dataclass(frozen=True)
class Axis:
    label: str = ""
    low: float | None = 0
    """None is a round number below the data. What lies beyond a stated end is cut off."""
    high: float | None = None
    logarithmic: bool = False
    whole: bool = False
    """Ticks at whole numbers only, as for a count."""


@dataclass(frozen=True)
class ReferenceLine:
    """A line across the panel, such as a target."""

    label: str
    value: float


@dataclass(frozen=True)
class Panel:
    title: str
    series: Sequence[Series]
    x: Axis
    y: Axis
    reference: ReferenceLine | None = None
    shaded: Sequence[tuple[float, float]] = ()
    """Ranges of x, cut off at the ends of the axis."""
