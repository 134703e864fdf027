"""Figures as text, alone and in tables. A missing one stays None, and only zero reads as zero."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

from ullage.api.units import GIB, format_size
from ullage.loadtest.results import StepResult

NOT_MEASURED = "not measured"
_PERCENTILES = ("p50", "p95", "p99")
# By title and aside: the groups of columns, and the field of a step that each column shows.
_TABLES = {
    ("What users saw", "times in seconds"): {
        "": {"target": "violations"},
        "requests": {"served": "requests", "refused": "refusals", "errors": "errors"},
        "tokens/s": {"all": "output_tokens_per_second", "each": "tokens_per_second_per_user.p50"},
        "first token": {name: f"first_token_seconds.{name}" for name in _PERCENTILES},
        "latency": {name: f"latency_seconds.{name}" for name in _PERCENTILES},
    },
    ("What the server reported", "requests and GPU at their fullest"): {
        "requests": {"running": "peak_running_requests", "queued": "peak_queue_depth"},
        "wait, s": {"mean": "queue_seconds"},
        "KV cache": {"mean": "mean_kv_occupancy", "peak": "peak_kv_occupancy"},
        "": {"preempted": "preemptions", "OOMs": "ooms"},
        "GPU, GiB": {"used": "gpu_used_bytes", "free": "gpu_free_bytes"},
    },
}

Columns = dict[str, list[str | None]]
"""A cell for each step, by the column's name."""


def is_known(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def count(value: float | None) -> str | None:
    return f"{value:,.0f}" if is_known(value) else None


def number(value: float | None) -> str | None:
    """About three digits."""
    if not is_known(value):
        return None
    decimals = sum(abs(value) < limit for limit in (99.95, 9.995, 0.0995)) if value else 0
    return "<0.001" if 0 < value < 0.001 else f"{value:,.{decimals}f}"


def percent(share: float | None) -> str | None:
    if not is_known(share):
        return None
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def size(size_bytes: int | None) -> str | None:
    return None if size_bytes is None else format_size(size_bytes)


def figure(step: StepResult, path: str) -> Any:
    """A field, or a percentile such as `latency_seconds.p95`. Sizes are in GiB."""
    name, _, percentile = path.partition(".")
    value = getattr(step, name)
    if value and percentile:
        return getattr(value, percentile)
    return value / GIB if value and name.endswith("_bytes") else value


def cell(step: StepResult, path: str) -> str | None:
    value = figure(step, path)
    if path == "violations":
        return "missed" if value else "met"
    if path.endswith("_occupancy"):
        return percent(value)
    return count(value) if isinstance(value, int) else number(value)


def step_tables(steps: Sequence[StepResult]) -> Iterator[tuple[str, str, dict[str, Columns]]]:
    """Each with its title, its aside and its groups of columns, or none if all are empty."""
    for (title, aside), layout in _TABLES.items() if steps else ():
        groups = {
            group: {name: [cell(step, path) for step in steps] for name, path in paths.items()}
            for group, paths in layout.items()
        }
        is_measured = any(any(cells) for columns in groups.values() for cells in columns.values())
        yield title, aside, groups if is_measured else {}
