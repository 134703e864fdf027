"""The plots, each by the number of users."""

import math
from collections.abc import Callable
from itertools import pairwise

from ullage.loadtest.records import LoadReport, Spread, Step
from ullage.loadtest.report.columns import part
from ullage.loadtest.report.figures import in_gib, is_known
from ullage.plots import Axis, Level, Panel, Series

_Reader = Callable[[Step], float | None]
# Beyond this many times the fewest users, the first steps would crowd at the left.
_WIDEST_LINEAR_RAMP = 32


def panels(report: LoadReport) -> list[Panel]:
    """Of a report with steps. A panel whose figures are all missing has no series."""
    steps, target = sorted(report.steps, key=lambda step: step.users), report.target
    is_wide = steps[-1].users > _WIDEST_LINEAR_RAMP * steps[0].users
    # A lone step goes in the middle.
    high = 2 * steps[0].users if len(steps) == 1 else None
    users = Axis("users", None if is_wide else 0, high, logarithmic=is_wide, whole=True)

    def panel(
        title: str, y: Axis, readers: dict[str, _Reader], level: Level | None = None
    ) -> Panel:
        series = [
            Series(label, [(step.users, read(step)) for step in steps], "joined points")
            for label, read in readers.items()
            if any(is_known(read(step)) for step in steps)
        ]
        return Panel(title, series, users, y, level, _missed_ranges(steps))

    return [
        panel(
            "Time to first token",
            Axis("seconds"),
            _parts(lambda step: step.first_token_seconds, "p95", "p50"),
            _target(target.first_token_seconds, "p95"),
        ),
        panel(
            "Speed for each user",
            Axis("tokens a second"),
            _parts(lambda step: step.tokens_per_second_per_user, "p50"),
            _target(target.tokens_per_second_per_user, "p50"),
        ),
        panel(
            "Throughput",
            Axis("tokens a second"),
            {"output of all users": lambda step: step.output_tokens_per_second},
        ),
        panel(
            "Latency of a whole request",
            Axis("seconds"),
            _parts(lambda step: step.latency_seconds, "p95", "p50"),
            _target(target.latency_seconds, "p95"),
        ),
        panel(
            "KV cache in use",
            Axis("percent", high=100),
            {
                "peak": lambda step: _in_percent(step.peak_kv_occupancy),
                "mean": lambda step: _in_percent(step.mean_kv_occupancy),
            },
        ),
        panel(
            "Requests in the server",
            Axis("requests, at the peak", whole=True),
            {
                "running": lambda step: step.peak_running_requests,
                "queued": lambda step: step.peak_queue_depth,
            },
        ),
        panel("Time in the queue", Axis("seconds"), {"mean": lambda step: step.queue_seconds}),
        panel(
            "GPU memory in use",
            Axis("GiB"),
            {"peak": lambda step: in_gib(step.gpu_used_bytes)},
            _capacity(report),
        ),
        panel(
            "Preemptions and failures",
            Axis("in the step", whole=True),
            {
                "refused": lambda step: step.refusals,
                "errors": lambda step: step.errors,
                "preempted": lambda step: step.preemptions,
            },
        ),
    ]


def _parts(spread_of: Callable[[Step], Spread | None], *names: str) -> dict[str, _Reader]:
    def reader(name: str) -> _Reader:
        return lambda step: part(spread_of(step), name)

    return {name: reader(name) for name in names}


def _target(value: float | None, percentile: str) -> Level | None:
    return Level(f"target for {percentile}", value) if value else None


def _capacity(report: LoadReport) -> Level | None:
    gpu = report.subject.gpu
    whole_gib = in_gib(gpu.device_memory_bytes if gpu else None)
    return Level("the whole GPU", whole_gib) if whole_gib else None


def _in_percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def _missed_ranges(steps: list[Step]) -> list[tuple[float, float]]:
    """Each reaches halfway to the next step that met the target."""
    borders = [-math.inf, *((a.users + b.users) / 2 for a, b in pairwise(steps)), math.inf]
    ranges: list[tuple[float, float]] = []
    for step, (start, end) in zip(steps, pairwise(borders), strict=True):
        if step.misses:
            ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == start else start, end))
    return ranges
