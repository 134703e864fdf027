"""The tables of steps."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from ullage.loadtest.records import Spread, Step
from ullage.loadtest.report.figures import count, in_gib, number, percent


@dataclass(frozen=True)
class Column:
    group: str
    name: str
    cell: Callable[[Step], str | None]
    is_detail: bool = False
    """The first to go where room is short."""


@dataclass(frozen=True)
class Table:
    title: str
    aside: str
    columns: Sequence[Column]

    def is_measured(self, steps: Sequence[Step]) -> bool:
        return any(column.cell(step) for column in self.columns for step in steps)


def part(spread: Spread | None, name: str) -> float | None:
    return None if spread is None else float(getattr(spread, name))


def grouped(columns: Iterable[Column]) -> list[list[Column]]:
    return [list(group) for _, group in groupby(columns, lambda column: column.group)]


def _percentiles(group: str, spread_of: Callable[[Step], Spread | None]) -> list[Column]:
    def column(name: str) -> Column:
        return Column(group, name, lambda step: number(part(spread_of(step), name)), name == "p99")

    return [column(name) for name in ("p50", "p95", "p99")]


USERS = Column("", "users", lambda step: count(step.users))
OUTCOME = Column("", "target", lambda step: "missed" if step.misses else "met")
TABLES = (
    Table(
        "What users saw",
        "times in seconds",
        [
            OUTCOME,
            Column("requests", "served", lambda step: count(step.requests)),
            Column("requests", "refused", lambda step: count(step.refusals)),
            Column("requests", "errors", lambda step: count(step.errors)),
            Column("tokens/s", "all", lambda step: number(step.output_tokens_per_second)),
            Column("tokens/s", "each", lambda s: number(part(s.tokens_per_second_per_user, "p50"))),
            *_percentiles("first token", lambda step: step.first_token_seconds),
            *_percentiles("latency", lambda step: step.latency_seconds),
        ],
    ),
    Table(
        "What the server reported",
        "requests and GPU at their fullest",
        [
            Column("requests", "running", lambda step: count(step.peak_running_requests)),
            Column("requests", "queued", lambda step: count(step.peak_queue_depth)),
            Column("wait, s", "mean", lambda step: number(step.queue_seconds)),
            Column("KV cache", "mean", lambda step: percent(step.mean_kv_occupancy)),
            Column("KV cache", "peak", lambda step: percent(step.peak_kv_occupancy)),
            Column("", "preempted", lambda step: count(step.preemptions)),
            Column("", "OOMs", lambda step: count(step.ooms)),
            Column("GPU, GiB", "used", lambda step: number(in_gib(step.gpu_used_bytes))),
            Column("GPU, GiB", "free", lambda step: number(in_gib(step.gpu_free_bytes))),
        ],
    ),
)
