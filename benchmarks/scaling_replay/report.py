"""The results in words, and as a plot."""

from collections.abc import Iterator, Sequence

from scaling_replay.frontier import frontier
from scaling_replay.measure import Point
from scaling_replay.settings import AUTOSCALERS, FIXED, Baseline
from scaling_replay.verdict import Result
from ullage.plots import Axis, Panel, Series, render_svg

_ROW = "  {:<18}{:<9}{:>10}{:>11}{:>10}  {}"
_SUMMARY_ROW = "  {:<20}{:<9}{:>10}{:>11}{:>10}{:>10}  {:<18}{}"
_STALE = "Some baseline figures are STALE: they were measured with other code."


def describe(result: Result) -> Iterator[str]:
    yield (
        f"{result.case} (simulated): {result.requests:,} requests in {result.minutes:.0f} minutes "
        f"to {result.deployment}"
    )
    yield (
        f"  worth {result.mean_replicas:.1f} saturated replicas, and {result.peak_replicas:.1f} "
        f"in the busiest minute; starts with {result.initial_replicas}"
    )
    yield _ROW.format("", "", "GPU-hours", "in target", "at equal", "setting")
    yield _row(result.ullage, "default")
    for baseline in (*AUTOSCALERS, FIXED):
        for point in _points_of(baseline, result):
            if baseline is not FIXED and point.setting == baseline.defaults:
                yield _row(point, "default")
        if cost := result.verdict.costs.get(baseline.name):
            at_equal = f"{cost.gpu_hours:.2f}" if cost.reaches else "never"
            yield _row(cost.nearest, "tuned", at_equal) + _range_note(baseline, cost.nearest)
    for point in frontier(result.verdict.beaten_by):
        yield _row(point, "BETTER")
    yield ""


def summarize(results: Sequence[Result]) -> Iterator[str]:
    yield "Simulated: Ullage at its defaults, and the GPU-hours that it saves at equal attainment"
    yield _SUMMARY_ROW.format(
        "case", "load", "GPU-hours", "in target", "vs fixed", "vs tuned", "best tuned", ""
    ).rstrip()
    for result in results:
        verdict = result.verdict
        yield _SUMMARY_ROW.format(
            result.case,
            "varying" if result.varying else "steady",
            f"{result.ullage.gpu_hours:.2f}",
            f"{result.ullage.attainment:.2%}",
            _saving(verdict.saving_against_fixed),
            _saving(verdict.saving),
            verdict.best_tuned or "",
            "LOST" if verdict.misses else "met",
        )
    lost = [result for result in results if result.verdict.misses]
    yield f"Simulated: {len(results) - len(lost)} of {len(results)} cases met their targets."
    for result in lost:
        yield f"  LOST {result.case}: {'; '.join(result.verdict.misses)}"
    if _is_stale(results):
        yield _STALE


def plot(results: Sequence[Result]) -> str:
    note = "Lines join each baseline's best settings. Lower and further right is better."
    return render_svg(
        list(map(_panel, results)),
        title="GPU-hours against requests in target (simulated)",
        note=f"{note} {_STALE}" if _is_stale(results) else note,
        columns=2,
        panel_width=480,
        panel_height=250,
    )


def _panel(result: Result) -> Panel:
    ours = result.ullage
    series = [Series(ours.policy, [_place(ours)], "points")]
    for baseline in (*AUTOSCALERS, FIXED):
        best = list(map(_place, frontier(_points_of(baseline, result))))
        series.append(Series(baseline.name, best, "joined points", dashed=baseline is FIXED))
    series.append(series[0])  # Again, so that no other mark covers it.
    # The part about Ullage's point, which is where the settings were searched.
    lowest_percent = max(0, 100 - max(10, 250 * (1 - ours.attainment))) // 5 * 5
    x = Axis("Requests in target (%)", low=lowest_percent, high=100)
    return Panel(result.case, series, x, Axis("GPU-hours", high=2.5 * ours.gpu_hours))


def _place(point: Point) -> tuple[float, float]:
    return 100 * point.attainment, point.gpu_hours


def _points_of(baseline: Baseline, result: Result) -> list[Point]:
    return [point for point in result.baselines if point.policy == baseline.name]


def _row(point: Point, kind: str, at_equal: str = "") -> str:
    words = [f"{name}={value:g}" for name, value in point.setting.items()]
    setting = " ".join([*words, "(stale)"] if point.stale else words)
    figures = f"{point.gpu_hours:.2f}", f"{point.attainment:.2%}"
    return _ROW.format(point.policy, kind, *figures, at_equal, setting).rstrip()


def _range_note(baseline: Baseline, point: Point) -> str:
    ends = [
        knob.name
        for knob in baseline.knobs
        if point.setting[knob.name] in (knob.values[0], knob.values[-1])
    ]
    return f" (end of range: {', '.join(ends)})" if ends else ""


def _saving(share: float | None) -> str:
    return "" if share is None else f"{share:+.1%}"


def _is_stale(results: Sequence[Result]) -> bool:
    return any(point.stale for result in results for point in result.baselines)
