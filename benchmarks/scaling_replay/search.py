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

    def run(self) -> list[Point]:
        """The main knob is bisected. Each other one then moves for as long as that pays."""
        baseline = self._baseline
        best = self._cross(dict(zip(baseline.defaults, baseline.first_tried, strict=True)))
        for knob in baseline.knobs[1:]:
            lower = self._climb(best, knob, -1)
            best = self._climb(best, knob, +1) if lower is best else lower
        return list(self._tried.values())

    def _climb(self, best: Cost, knob: Knob, direction: int) -> Cost:
        while True:
            index = knob.values.index(best.nearest.setting[knob.name]) + direction
            if not 0 <= index < len(knob.values):
                return best
            setting = {**best.nearest.setting, knob.name: knob.values[index]}
            if not self._is_promising(setting):
                return best
            cost = self._cross(setting, best)
            if rank(cost) >= rank(best):
                return best
            best = cost

    def _is_promising(self, setting: Setting) -> bool:
        """One replay tells whether it lies beyond the frontier of the other settings."""
        point = self._point(setting)
        known = cost_at((p for p in self._tried.values() if p is not point), point.attainment)
        return not (known and known.reaches and known.gpu_hours <= point.gpu_hours)

    def _cross(self, setting: Setting, best: Cost | None = None) -> Cost:
        """Moves the main knob until two neighbouring values lie about the attainment."""
        values = self._main.values
        rung = values.index(setting[self._main.name])
        reaching, missing, stride = -1, len(values), 1
        points = []
        while missing - reaching > 1:
            if not reaching < rung < missing:
                rung, stride = (reaching + missing) // 2, 0
            point = self._point({**setting, self._main.name: values[rung]})
            points.append(point)
            if point.attainment >= self._attainment:
                reaching, rung = rung, rung + stride
            elif best and best.reaches and point.gpu_hours >= best.gpu_hours:
                break  # To attain more it would have to spend more still.
            else:
                missing, rung = rung, rung - stride
            stride *= 2
        cost = cost_at(points, self._attainment)
        assert cost
        return cost

    def _point(self, setting: Setting) -> Point:
        key = tuple(setting.values())
        if key not in self._tried:
            self._tried[key] = self._measure(setting)
        return self._tried[key]
