"""What a policy would cost at an attainment that none of its settings hit exactly."""

from collections.abc import Iterable
from dataclasses import dataclass

from scaling_replay.measure import Point


@dataclass(frozen=True)
class Cost:
    gpu_hours: float
    nearest: Point
    """The cheapest setting that attains as much, or failing that the one that attains most."""
    reaches: bool


def frontier(points: Iterable[Point]) -> list[Point]:
    """Those that no other beats on both counts, the cheapest first."""
    kept: list[Point] = []
    for point in sorted(points, key=lambda each: (each.gpu_hours, -each.attainment)):
        if not kept or point.attainment > kept[-1].attainment:
            kept.append(point)
    return kept


def cost_at(points: Iterable[Point], attainment: float) -> Cost | None:
    """On the straight line between the frontier's two neighbours. Never extrapolated."""
    below = None
    for point in frontier(points):
        if point.attainment >= attainment:
            if below is None:
                return Cost(point.gpu_hours, point, reaches=True)
            share = (attainment - below.attainment) / (point.attainment - below.attainment)
            gpu_hours = below.gpu_hours + share * (point.gpu_hours - below.gpu_hours)
            return Cost(gpu_hours, point, reaches=True)
        below = point
    return Cost(below.gpu_hours, below, reaches=False) if below else None


def rank(cost: Cost) -> tuple[bool, float]:
    """Lower is better: the cheapest that reaches, or else the one that comes nearest."""
    return not cost.reaches, cost.gpu_hours if cost.reaches else -cost.nearest.attainment
