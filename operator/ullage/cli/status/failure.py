"""The last failure, as `ullage status` shows it."""

from collections.abc import Iterator
from datetime import datetime

from rich.text import Text

from ullage.api.failure import Crash, Failure, RequestSize, Traffic
from ullage.api.status import LLMDeploymentStatus
from ullage.api.units import counted, format_size
from ullage.cli.page import Page, Row, under
from ullage.cli.status.ages import age, span


def last_failure(status: LLMDeploymentStatus, now: datetime, page: Page, wide: bool) -> list[Text]:
    if (failure := status.last_failure) is None:
        return []
    return page.section(
        "Last failure",
        _in_full(failure, status.recent_crashes or [], now) if wide else _in_brief(failure),
        f"{age(failure.time, now)} ago",
        f"phase {failure.phase}" + (f" ({failure.stage})" if failure.stage else ""),
        failure.exit_code is not None and f"exit code {failure.exit_code}",
    )


def _in_brief(failure: Failure) -> Iterator[Row]:
    yield "cause", failure.cause
    if failure.traffic:
        yield _requests(failure.traffic)
    yield "advice", *failure.remedies[:1]


def _in_full(failure: Failure, crashes: list[Crash], now: datetime) -> Iterator[Row]:
    yield "pod", failure.pod + (f" on {failure.node}" if failure.node else "")
    yield "cause", failure.cause
    yield from _memory(failure)
    if traffic := failure.traffic:
        yield _requests(traffic)
        occupancy = traffic.kv_occupancy
        yield "KV cache", "unknown" if occupancy is None else f"{occupancy:.0%} full"
        yield from under("largest", map(_request, traffic.largest))
        yield from under("newest", map(_request, traffic.newest))
    elif failure.phase == "runtime":
        yield "requests", "unknown: no gateway reported them"
    yield from under("advice", (f"{n}. {text}" for n, text in enumerate(failure.remedies, 1)))
    if len(crashes) > 1:
        period, pods = age(crashes[0].time, now), counted(len({c.pod for c in crashes}), "pod")
        yield "crashes", f"{len(crashes)} on record in the last {period}, in {pods}"


def _memory(failure: Failure) -> Iterator[Row]:
    def sizes(*known: tuple[str, int | None]) -> list[str]:
        return [text.format(format_size(size)) for text, size in known if size is not None]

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
    fragmented = failure.fragmentation and "fragmented"
    yield "by stage", *by_stage
    yield "GPU memory", *on_gpu, fragmented, failure.other_process and "another process held some"


def _requests(traffic: Traffic) -> Row:
    active = f"{traffic.active_requests:,} active with {counted(traffic.active_tokens, 'token')}"
    queued = f"{traffic.queued_requests:,} queued with {counted(traffic.queued_tokens, 'token')}"
    return "requests", active, queued


def _request(request: RequestSize) -> str:
    size = f"{request.prompt_tokens:,} in, {request.output_tokens:,} out"
    return f"{request.id}: {size}, {span(request.age_seconds)} old"
