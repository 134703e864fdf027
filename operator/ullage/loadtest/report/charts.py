"""The plots, each by the number of users."""

import math
from itertools import pairwise

from ullage.api.units import GIB
from ullage.loadtest.report.figures import figure, is_known
from ullage.loadtest.results import LoadReport, StepResult
from ullage.plots import Axis, Panel, ReferenceLine, Series

# Beyond this many times the fewest users, the first steps would bunch up at the left.
_WIDEST_LINEAR_RAMP = 32
_SECONDS, _SPEED, _PERCENT = Axis("seconds"), Axis("tokens a second"), Axis("percent", high=100)
_FIRST_TOKEN = {"p95": "first_token_seconds.p95", "p50": "first_token_seconds.p50"}
_LATENCY = {"p95": "latency_seconds.p95", "p50": "latency_seconds.p50"}
_LOAD = {"running": "peak_running_requests", "queued": "peak_queue_depth"}
_FAILURES = {"refused": "refusals", "errors": "errors", "preempted": "preemptions"}
# Each title with its y axis, and the field of a step that each series shows.
_PANELS = (
    ("Time to first token", _SECONDS, _FIRST_TOKEN),
    ("Speed for each user", _SPEED, {"p50": "tokens_per_second_per_user.p50"}),
    ("Throughput", _SPEED, {"output of all users": "output_tokens_per_second"}),
    ("Latency of a whole request", _SECONDS, _LATENCY),
    ("KV cache in use", _PERCENT, {"peak": "peak_kv_occupancy", "mean": "mean_kv_occupancy"}),
    ("Requests in the server", Axis("requests, at the peak", whole=True), _LOAD),
    ("Time in the queue", _SECONDS, {"mean": "queue_seconds"}),
    ("GPU memory in use", Axis("GiB"), {"peak": "gpu_used_bytes"}),
    ("Preemptions and failures", Axis("in the step", whole=True), _FAILURES),
)


def panels(report: LoadReport) -> list[Panel]:
    """Of a report with steps. A panel whose figures are all missing has no series."""
    steps, target = sorted(report.steps, key=lambda step: step.users), report.target
    is_wide = steps[-1].users > _WIDEST_LINEAR_RAMP * steps[0].users
    # A lone step goes in the middle.
    high = 2 * steps[0].users if len(steps) == 1 else None
    users = Axis("users", None if is_wide else 0, high, logarithmic=is_wide, whole=True)
    gpu_gib = (report.server.gpu.device_memory_bytes or 0) / GIB if report.server.gpu else 0
    references = {
        "Time to first token": ReferenceLine("target for p95", target.first_token_seconds),
        "Speed for each user": ReferenceLine("target for p50", target.tokens_per_second_per_user),
        "Latency of a whole request": ReferenceLine("target for p95", target.latency_seconds or 0),
        "GPU memory in use": ReferenceLine("the whole GPU", gpu_gib),
    }
    lines = {title: line for title, line in references.items() if line.value}
    return [
        Panel(title, _series(steps, paths, y), users, y, lines.get(title), _missed_ranges(steps))
        for title, y, paths in _PANELS
    ]


def _series(steps: list[StepResult], paths: dict[str, str], y: Axis) -> list[Series]:
    series, factor = [], 100 if y is _PERCENT else 1
    for label, path in paths.items():
        values = [(step.users, figure(step, path)) for step in steps]
        if any(is_known(value) for _, value in values):
            points = [(users, value and value * factor) for users, value in values]
            series.append(Series(label, points, "joined points"))
    return series


def _missed_ranges(steps: list[StepResult]) -> list[tuple[float, float]]:
    """Each reaches halfway to the next step that met the target."""
    borders = [-math.inf, *((a.users + b.users) / 2 for a, b in pairwise(steps)), math.inf]
    ranges: list[tuple[float, float]] = []
    for step, (start, end) in zip(steps, pairwise(borders), strict=True):
        if step.violations:
            ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == start else start, end))
    return ranges
