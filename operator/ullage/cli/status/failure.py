"""The last failure and the remedies, as `ullage status` shows them."""

from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from ullage.api.failure import Failure, RequestSize, Traffic
from ullage.api.status import LLMDeploymentStatus
from ullage.api.units import counted, format_size
from ullage.cli.page import Page
from ullage.cli.status.ages import age, span


def remedies(status: LLMDeploymentStatus, now: datetime, page: Page) -> Iterator[Text]:
    if status.pinned and status.pinned.remedies:
        yield page.heading("Remedies applied")
        for remedy in status.pinned.remedies:
            yield from page.row(f"{age(remedy.time, now)} ago", remedy.message)


def last_failure(status: LLMDeploymentStatus, now: datetime, page: Page) -> Iterator[Text]:
    if (failure := status.last_failure) is None:
        return
    yield _heading(failure, now, page)
    yield from page.row("pod", failure.pod + (f" on {failure.node}" if failure.node else ""))
    yield from page.row("cause", failure.cause)
    yield from _memory(failure, page)
    if failure.traffic:
        yield from _traffic(failure.traffic, page)
    elif failure.phase == "runtime":
        yield from page.row("requests", "unknown: no gateway reported them")
    yield from page.rows("advice", (f"{n}. {text}" for n, text in enumerate(failure.remedies, 1)))
    if len(crashes := status.recent_crashes or []) > 1:
        pods = counted(len({crash.pod for crash in crashes}), "pod")
        history = f"{len(crashes)} on record in the last {age(crashes[0].time, now)}, in {pods}"
        yield from page.row("crashes", history)


def last_failure_in_brief(failure: Failure | None, now: datetime, page: Page) -> Iterator[Text]:
    if failure:
        yield _heading(failure, now, page)
        yield from page.row("cause", failure.cause)
        yield from _requests(failure.traffic, page) if failure.traffic else ()
        yield from page.row("advice", *failure.remedies[:1])


def _heading(failure: Failure, now: datetime, page: Page) -> Text:
    return page.heading(
        "Last failure",
        f"{age(failure.time, now)} ago",
        f"phase {failure.phase}" + (f" ({failure.stage})" if failure.stage else ""),
        failure.exit_code is not None and f"exit code {failure.exit_code}",
    )


def _memory(failure: Failure, page: Page) -> Iterator[Text]:
    def sizes(*known: tuple[str, int | None]) -> list[str]:
        return [words.format(format_size(size)) for words, size in known if size is not None]

    stages, figures = failure.memory_by_stage, failure.figures
    by_stage = sizes(
        ("{} before launch", stages.before_launch_bytes),
        ("{} after the weights", stages.after_weights_bytes),
        ("{} at the failure", stages.at_failure_bytes),
    )
    on_gpu = sizes(
        ("{} in use", failure.gpu_used_bytes),
        ("{} free", figures.free_bytes),
        ("{} in all", figures.total_bytes),
        ("{} asked for", figures.requested_bytes),
    )
    yield from page.row("by stage", *by_stage)
    yield from page.row(
        "GPU memory",
        *on_gpu,
        failure.fragmentation and "fragmented",
        failure.other_process and "another process held some",
    )


def _requests(traffic: Traffic, page: Page) -> list[Text]:
    return page.row(
        "requests",
        f"{traffic.active_requests:,} active with {counted(traffic.active_tokens, 'token')}",
        f"{traffic.queued_requests:,} queued with {counted(traffic.queued_tokens, 'token')}",
    )


def _traffic(traffic: Traffic, page: Page) -> Iterator[Text]:
    yield from _requests(traffic, page)
    occupancy = traffic.kv_occupancy
    yield from page.row("KV cache", "unknown" if occupancy is None else f"{occupancy:.0%} full")
    yield from page.rows("largest", map(_request, traffic.largest))
    yield from page.rows("newest", map(_request, traffic.newest))


def _request(request: RequestSize) -> str:
    size = f"{request.prompt_tokens:,} in, {request.output_tokens:,} out"
    return f"{request.id}: {size}, {span(request.age_seconds)} old"
