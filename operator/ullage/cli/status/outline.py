"""One deployment on one screen: a row for each section of the full report."""

from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from ullage.api.units import GIB
from ullage.cli.page import Page
from ullage.cli.status.ages import age
from ullage.cli.status.failure import last_failure_in_brief
from ullage.cli.status.load import live_load_in_brief
from ullage.cli.status.view import concerns, summary
from ullage.status.snapshot import Snapshot


def outline(snapshot: Snapshot, now: datetime, page: Page) -> list[list[Text]]:
    top = [
        *summary(snapshot, now, page),
        *_memory(snapshot, page),
        *live_load_in_brief(snapshot.live, page),
        *_last_actions(snapshot, now, page),
    ]
    return [
        top,
        concerns(snapshot, now, page),
        list(last_failure_in_brief(snapshot.status.last_failure, now, page)),
        [Text("-o wide shows every detail.", style="dim")] if snapshot.status.plan else [],
    ]


def _memory(snapshot: Snapshot, page: Page) -> Iterator[Text]:
    plan, measured = snapshot.status.plan, snapshot.status.measured
    if plan and plan.kv_bytes_per_token and plan.gpu.memory_bytes:
        budget = plan.budget
        parts = {
            "weights": budget.weights_bytes,
            "KV cache": budget.kv_cache_bytes,
            "runtime": budget.runtime_bytes,
            "reserve": budget.reserve_bytes,
        }
        sizes = ", ".join(f"{name} {size_bytes / GIB:.2f}" for name, size_bytes in parts.items())
        yield from page.row("GiB a GPU", sizes, not plan.fits and "this plan does not fit")
    if measured and measured.kv_cache_tokens is not None:
        predicted = measured.predicted_kv_cache_tokens
        found = f"{measured.kv_cache_tokens:,} tokens measured"
        yield from page.row("KV cache", found, predicted and f"{predicted:,} predicted")


def _last_actions(snapshot: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    scaling, pinned = snapshot.status.scaling, snapshot.status.pinned
    if scaling and (decision := scaling.last_decision):
        yield from page.row("scaling", f"{age(decision.time, now)} ago: {decision.message}")
    if pinned and pinned.remedies:
        *earlier, last = pinned.remedies
        before = f" ({len(earlier)} more before)" if earlier else ""
        yield from page.row("remedy", f"{age(last.time, now)} ago: {last.message}{before}")
