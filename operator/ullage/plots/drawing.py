"""One panel: its axes and its series."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, pairwise

from ullage.plots import marks
from ullage.plots.marks import FAINT_OPACITY, Pen, element, path, text, text_width
from ullage.plots.panel import Panel, Point, Series
from ullage.plots.scale import Scale, can_show, tick_text

_TOP, _RIGHT, _BOTTOM = 12, 24, 44
_LABEL_PIXELS = 36
_X_STEP_PIXELS, _Y_STEP_PIXELS = 64, 26
# Beyond the axes, so that a marker on one is whole.
_OVERHANG = 6
_SHADE = "#e5484d"


class Drawing:
    """One panel, laid out in pixels."""

    def __init__(self, panel: Panel, width: float, height: float) -> None:
        self._panel = panel
        self._right, self._bottom = width - _RIGHT, height - _BOTTOM
        self._runs = [_unbroken_runs(series, panel) for series in panel.series]
        points = [point for runs in self._runs for run in runs for point in run]
        x_steps = max(2, int(width / _X_STEP_PIXELS) - 1)
        y_steps = max(2, int((self._bottom - _TOP) / _Y_STEP_PIXELS))
        self._x = Scale(panel.x, [x for x, _ in points], x_steps)
        level = panel.reference
        self._references = [level.value] if level and can_show(panel.y, level.value) else []
        self._y = Scale(panel.y, [y for _, y in points] + self._references, y_steps)
        self.left = _LABEL_PIXELS + max(map(text_width, map(tick_text, self._y.ticks)), default=0)
        """Of the plotted area. A figure widens it, so that its panels line up."""

    def markup(self, pens: Mapping[str, Pen]) -> str:
        drawn = "".join(
            self._series(series, runs, pens[series.label])
            for series, runs in zip(self._panel.series, self._runs, strict=True)
        )
        for level in self._references:
            drawn += marks.reference_line(self.left, self._right, self._down(level))
        x, y = round(self.left - _OVERHANG), _TOP - _OVERHANG
        width, height = round(self._right + _OVERHANG - x), round(self._bottom + _OVERHANG - y)
        # An inner svg cuts off what lies outside it, and needs no id as a clip path would.
        view = f"{x} {y} {width} {height}"
        window = element("svg", drawn, x=x, y=y, width=width, height=height, viewBox=view)
        return "".join(self._shade(*ends) for ends in self._panel.shaded) + self._axes() + window

    def _shade(self, start: float, end: float) -> str:
        left, right = (self._across(min(max(x, self._x.low), self._x.high)) for x in (start, end))
        width, height = right - left, self._bottom - _TOP
        return element(
            "rect", x=left, y=_TOP, width=width, height=height, fill=_SHADE, fill_opacity="0.13"
        )

    def _series(self, series: Series, runs: list[list[Point]], pen: Pen) -> str:
        if series.style == "steps":
            runs = [_with_corners(run) for run in runs]
        placed = [[(self._across(x), self._down(y)) for x, y in run] for run in runs]
        line = pen.line(series, [_thinned(run) for run in placed if len(run) > 1])
        if series.has_markers:
            return line + pen.markers(point for run in placed for point in run)
        return line + pen.dots(run[0] for run in placed if len(run) == 1)

    def _axes(self) -> str:
        left, right, bottom = self.left, self._right, self._bottom
        xs = {self._across(tick): tick_text(tick) for tick in self._x.ticks}
        ys = {self._down(tick): tick_text(tick) for tick in self._y.ticks}
        grid = [[(x, _TOP), (x, bottom)] for x in xs] + [[(left, y), (right, y)] for y in ys]
        frame = [(left, _TOP), (left, bottom), (right, bottom)]
        y_label_at = -(_TOP + bottom) / 2
        labels = [
            *(text(words, x, bottom + 17) for x, words in xs.items()),
            *(text(words, left - 7, y + 4, text_anchor="end") for y, words in ys.items()),
            text(self._panel.x.label, (left + right) / 2, bottom + 34),
            text(self._panel.y.label, y_label_at, 20, transform="rotate(-90)"),
        ]
        lines = path(grid, stroke_opacity="0.12") + path([frame], stroke_opacity=FAINT_OPACITY)
        faint = element("g", "".join(labels), fill_opacity=FAINT_OPACITY, text_anchor="middle")
        return lines + faint

    def _across(self, x: float) -> float:
        return self.left + self._x.share(x) * (self._right - self.left)

    def _down(self, y: float) -> float:
        return self._bottom - self._y.share(y) * (self._bottom - _TOP)


def _unbroken_runs(series: Series, panel: Panel) -> list[list[Point]]:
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


def _with_corners(run: Sequence[Point]) -> list[Point]:
    corners = [run[0]]
    for (_, y_before), (x, y) in pairwise(run):
        if y != y_before:
            corners += [(x, y_before), (x, y)]
    return corners if corners[-1] == run[-1] else [*corners, run[-1]]


def _thinned(pixels: Iterable[Point]) -> list[Point]:
    """Of each column of pixels the first, lowest, highest and last point, which draw it whole."""
    kept = []
    for _, group in groupby(pixels, key=lambda point: int(point[0])):
        column = list(group)
        heights = [y for _, y in column]
        indices = {0, heights.index(min(heights)), heights.index(max(heights)), len(column) - 1}
        kept += [column[index] for index in sorted(indices)]
    return kept
