"""From a series to the few points that draw it."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

from ullage.plots.panel import Panel, Point, Series
from ullage.plots.scale import can_show


def unbroken_runs(series: Series, panel: Panel) -> list[list[Point]]:
    runs: list[list[Point]] = [[]]
    for x, y in series.points:
        if not can_show(panel.x, x):
            runs.append([])
        elif y is not None and can_show(panel.y, y):
            runs[-1].append((x, y))
        elif runs[-1]:
            if series.style == "steps":
                runs[-1].append((x, runs[-1][-1][1]))
            runs.append([])
    return [run for run in runs if run]


def with_corners(run: Sequence[Point]) -> list[Point]:
    corners = [run[0]]
    for (_, y_before), (x, y) in pairwise(run):
        if y != y_before:
            corners += [(x, y_before), (x, y)]
    return corners if corners[-1] == run[-1] else [*corners, run[-1]]


def thinned(pixels: Iterable[Point]) -> list[Point]:
    """Of each column of pixels the first, lowest, highest and last point, which draw it whole."""
    kept = []
    for _, group in groupby(pixels, key=lambda point: int(point[0])):
        column = list(group)
        heights = [y for _, y in column]
        indices = {0, heights.index(min(heights)), heights.index(max(heights)), len(column) - 1}
        kept += [column[index] for index in sorted(indices)]
    return kept
