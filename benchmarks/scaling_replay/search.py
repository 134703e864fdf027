"""Tunes a baseline, with hindsight, to cost the least at one attainment."""

from collections.abc import Callable

from scaling_replay.frontier import Cost, cost_at, rank
from scaling_replay.measure import Point
from scaling_replay.settings import Baseline, Knob, Setting


class Search:
    def __init__(
        self, baseline: Baseline, attainment: float, measure: Callable[[Setting], Point]
    ) -> None:
        self._baseline = baseline
        self._main = baseline.knobs[0]
        self._attainment = attainment
        self._measure = measure
        self._tried: dict[tuple[float, ...], Point] = {}
        self._best: Cost | None = None

    def run(self) -> list[Point]:
        """The main knob is bisected. Each other one then moves for as long as that pays."""
        self._cross(self._baseline.defaults, rung=None)
        for knob in self._baseline.knobs[1:]:
            if not self._climb(knob, -1):
                self._climb(knob, +1)
        return list(self._tried.values())

    def _climb(self, knob: Knob, direction: int) -> bool:
        gained = False
        while self._best:
            setting = self._best.nearest.setting
            index = knob.values.index(setting[knob.name]) + direction
            if not 0 <= index < len(knob.values):
                break
            rung = self._main.values.index(setting[self._main.name])
            if not self._cross({**setting, knob.name: knob.values[index]}, rung):
                break
            gained = True
        return gained

    def _cross(self, setting: Setting, rung: int | None) -> bool:
        """Finds the two rungs about the attainment, and says whether they are the best so far."""
        rungs = len(self._main.values)
        reaching, missing, stride = -1, rungs, 1
        points = []
        while missing - reaching > 1:
            if rung is None or not reaching < rung < missing:
                rung, stride = (reaching + missing) // 2, 0
            point = self._point({**setting, self._main.name: self._main.values[rung]})
            points.append(point)
            if point.attainment >= self._attainment:
                reaching, rung = rung, rung + stride
            elif self._best and self._best.reaches and point.gpu_hours >= self._best.gpu_hours:
                break  # To attain more it would have to spend more still.
            else:
                missing, rung = rung, rung - stride
            stride *= 2
        cost = cost_at(points, self._attainment)
        if cost and (not self._best or rank(cost) < rank(self._best)):
            self._best = cost
            return True
        return False

    def _point(self, setting: Setting) -> Point:
        key = tuple(setting.values())
        if key not in self._tried:
            self._tried[key] = self._measure(setting)
        return self._tried[key]
