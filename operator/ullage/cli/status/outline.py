"""One deployment on one screen: a row for each section of the full report."""

from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from ullage.api.units import GIB
from ullage.cli.page import Page
from ullage.cli.status.failure import last_failure_in_brief
from ullage.cli.status.live_view import live_load_in_brief
from ullage.cli.status.rows import row
from ullage.cli.status.snapshot import Snapshot, age
from ullage.cli.status.view import concerns, summary


def outline(seen: Snapshot, now: datetime, page: Page) -> list[list[Text]]:
    top = [
        *summary(seen, now, page),
        *_memory(seen, page),
        *live_load_in_brief(seen.live, page),
        *_last_acts(seen, now, page),
    ]
    return [
        top,
        list(concerns(seen, now, page)),
        list(last_failure_in_brief(seen.status.last_failure, now, page)),
        [Text("-o wide shows every detail.", style="dim")] if seen.status.plan else [],
    ]


def _memory(seen: Snapshot, page: Page) -> Iterator[Text]:
    plan, measured = seen.status.plan, seen.status.measured
    if plan and plan.kv_bytes_per_token and plan.gpu.memory_bytes:
        budget = plan.budget
        parts = {
            "weights": budget.weights_bytes,
            "KV cache": budget.kv_cache_bytes,
            "runtime": budget.runtime_bytes,
            "reserve": budget.reserve_bytes,
        }
        sizes = ", ".join(f"{name} {size_bytes / GIB:.2f}" for name, size_bytes in parts.items())
        yield from row(page, "GiB a GPU", sizes, not plan.fits and "this plan does not fit")
    if measured and measured.kv_cache_tokens is not None:
        predicted = measured.predicted_kv_cache_tokens
        found = f"{measured.kv_cache_tokens:,} tokens measured"
        yield from row(page, "KV cache", found, predicted and f"{predicted:,} predicted")


def _last_acts(seen: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    scaling, pinned = seen.status.scaling, seen.status.pinned
    if scaling and (decision := scaling.last_decision):
        yield from row(page, "scaling", f"{age(decision.time, now)} ago: {decision.message}")
    if pinned and pinned.remedies:
        *earlier, last = pinned.remedies
        before = f" ({len(earlier)} more before)" if earlier else ""
        yield from row(page, "remedy", f"{age(last.time, now)} ago: {last.message}{before}")
