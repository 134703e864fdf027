"""The tables of steps."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ullage.loadtest.report.formats import count, gib, number, percent
from ullage.loadtest.results import StepResult


def figure(step: StepResult, path: str) -> Any:
    """A field, or a percentile such as `latency_seconds.p95`. None if it was not measured."""
    name, _, percentile = path.partition(".")
    value = getattr(step, name)
    return getattr(value, percentile) if value and percentile else value


@dataclass(frozen=True)
class Column:
    group: str
    name: str
    path: str
    show: Callable[[Any], str | None] = number

    def cell(self, step: StepResult) -> str | None:
        return self.show(figure(step, self.path))


@dataclass(frozen=True)
class StepTable:
    title: str
    aside: str
    columns: Sequence[Column]

    def is_measured(self, steps: Sequence[StepResult]) -> bool:
        return any(column.cell(step) for column in self.columns for step in steps)


def grouped(columns: Iterable[Column]) -> list[list[Column]]:
    return [list(group) for _, group in groupby(columns, lambda column: column.group)]


_PERCENTILES = ("p50", "p95", "p99")
USERS = Column("", "users", "users", count)
OUTCOME = Column("", "target", "violations", lambda violations: "missed" if violations else "met")
TABLES = (
    StepTable(
        "What users saw",
        "times in seconds",
        [
            OUTCOME,
            Column("requests", "served", "requests", count),
            Column("requests", "refused", "refusals", count),
            Column("requests", "errors", "errors", count),
            Column("tokens/s", "all", "output_tokens_per_second"),
            Column("tokens/s", "each", "tokens_per_second_per_user.p50"),
            *(Column("first token", p, f"first_token_seconds.{p}") for p in _PERCENTILES),
            *(Column("latency", p, f"latency_seconds.{p}") for p in _PERCENTILES),
        ],
    ),
    StepTable(
        "What the server reported",
        "requests and GPU at their fullest",
        [
            Column("requests", "running", "peak_running_requests", count),
            Column("requests", "queued", "peak_queue_depth", count),
            Column("wait, s", "mean", "queue_seconds"),
            Column("KV cache", "mean", "mean_kv_occupancy", percent),
            Column("KV cache", "peak", "peak_kv_occupancy", percent),
            Column("", "preempted", "preemptions", count),
            Column("", "OOMs", "ooms", count),
            Column("GPU, GiB", "used", "gpu_used_bytes", gib),
            Column("GPU, GiB", "free", "gpu_free_bytes", gib),
        ],
    ),
)
