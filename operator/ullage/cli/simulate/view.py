"""A simulation for people to read."""

import math
from bisect import bisect, bisect_left
from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from ullage.admission.ticket import Shed
from ullage.api.units import counted, divide_up
from ullage.cli.page import Page, heading
from ullage.inputs.traces import Trace
from ullage.simulation.replay import TOO_LONG
from ullage.simulation.report import SimulationReport
from ullage.simulation.summary import Decision, Percentiles, ReplicaCount
from ullage.sizing.wording import describe_gpus

_MOST_ROWS = 8
_MOST_COLUMNS = 72
_MOST_DECISIONS = 10
_WORDS_BY_REASON = {
    TOO_LONG: "the prompt is too long",
    Shed.QUEUE_FULL: "the queue was full",
    Shed.QUEUE_BYTES: "the queue's bytes were spent",
    Shed.QUEUE_TIMEOUT: "waited too long",
}


def print_report(
    report: SimulationReport, title: str, trace: Trace, reword: Callable[[str], str]
) -> None:
    page = Page()
    page.print(
        [
            list(
                map(page.prose, [headline(report, title), _describe_trace(report), _columns(trace)])
            ),
            list(_result(report)),
            list(_latency(report)),
            list(_chart(report, page)) if report.spec.autoscaling else [],
            list(_decisions(report.summary.decisions, page)),
            page.listed("Warnings", map(reword, report.warnings()), "- "),
            [page.prose(_describe_target(report)), page.prose(describe_engine(report))],
        ]
    )


def headline(report: SimulationReport, title: str) -> str:
    gpu, bounds = report.plan.gpu, report.bounds
    replicas = f"{bounds.min_replicas} to {bounds.max_replicas} replicas"
    if bounds.min_replicas == bounds.max_replicas:
        replicas = counted(bounds.max_replicas, "replica")
    gpus = describe_gpus(gpu.product, gpu.count, gpu.shared)
    gateway = "" if report.spec.gateway.enabled else ", with no gateway"
    return f"Simulated: {title} as {replicas} of {gpus}{gateway}"


def describe_engine(report: SimulationReport) -> str:
    figures, measured = report.engine_figures, report.settings.speeds
    stated = [measured.alone, measured.at_full_load, measured.prefill]
    origin = "estimated from the GPU's data sheet, not measured"
    if any(stated):
        origin = "fitted to those stated" if all(stated) else "partly stated and partly estimated"
    return (
        f"A simulated replica starts in {figures.start_up_seconds:g} s and holds "
        f"{figures.kv_cache_tokens:,} tokens. It reads {figures.prefill_tokens_per_second:,.0f} "
        f"prompt tokens a second, and writes {figures.tokens_per_second:g} a second for one user "
        f"and {figures.loaded_tokens_per_second:g} for each when full. These speeds are {origin}."
    )


def _describe_trace(report: SimulationReport) -> str:
    requests = report.requests
    prompt_tokens = sum(request.prompt_tokens for request in requests) / len(requests)
    output_tokens = sum(request.output_tokens for request in requests) / len(requests)
    return (
        f"{counted(len(requests), 'request')} in {_clock(requests[-1].arrival_seconds)}, with a "
        f"mean of {prompt_tokens:,.0f} input and {output_tokens:,.0f} output tokens"
    )


def _columns(trace: Trace) -> str:
    time, prompt, output = trace.columns.values()
    unit = f" in {trace.time_unit}" if trace.time_unit else ""
    return f"Columns: time from {time}{unit}, input from {prompt}, output from {output}"


def _describe_target(report: SimulationReport) -> str:
    target = report.settings.target
    prefill = f" plus {target.prefill_times} times the prompt's prefill"
    return (
        f"The target is a first token within {target.first_token_seconds:g} s"
        f"{prefill if target.prefill_times else ''}, then {target.tokens_per_second:g} tokens a "
        "second."
    )


def _result(report: SimulationReport) -> Iterator[Text]:
    service, requests = report.summary.service, report.summary.service.requests

    def row(name: str, figure: str, note: str = "") -> Text:
        return Text(f"  {name:<15}{figure:>9}  {note}".rstrip())

    def part(name: str, count: int, note: str = "") -> Text:
        return row(name, f"{count:,}", f"{_percent(count, requests.total):>6}  {note}")

    replicas = f"mean {report.mean_replicas:.1f} replicas, peak {report.summary.peak_replicas}"
    verdict = ""
    if report.settings.target_percent is not None:
        verdict = (
            f"{'misses' if report.misses_target else 'meets'} {report.settings.target_percent:g}%"
        )
    yield heading("Result")
    hours = f"{service.gpu_hours:,.{2 if service.gpu_hours >= 0.1 else 4}f}"
    yield row("GPU-hours", hours, replicas)
    yield part("within target", requests.within_target, verdict)
    yield part("late start", requests.late)
    yield part("slow output", requests.slow)
    for reason, count in requests.refused_by_reason.items():
        yield part("refused", count, f"{reason}: {_WORDS_BY_REASON.get(reason, '')}")
    if not requests.refused:
        yield part("refused", 0)
    yield row("preemptions", f"{service.preemptions:,}")


def _percent(count: int, total: int) -> str:
    """Only all are 100%, and only none are 0%."""
    percent = 100 * count / total
    return f"{min(99.9, max(0.1, percent)) if 0 < count < total else percent:.1f}%"


def _latency(report: SimulationReport) -> Iterator[Text]:
    latency = report.summary.service.latency
    columns = "".join(f"{name:>9}" for name in Percentiles.model_fields)
    yield heading("Latency, seconds ").append(columns, style="not bold")
    for name, percentiles, decimals in (
        ("first token", latency.first_token_seconds, 2),
        ("between tokens", latency.output_token_seconds, 3),
        ("whole request", latency.request_seconds, 2),
    ):
        figures = "".join(f"{value:>9,.{decimals}f}" for _, value in percentiles or ())
        yield Text(f"  {name:<15}{figures or 'none':>9}")


def _chart(report: SimulationReport, page: Page) -> Iterator[Text]:
    summary = report.summary
    if not summary.peak_replicas:
        return
    full, faint = "█░" if page.has_unicode else "#."
    per_row = divide_up(summary.peak_replicas, _MOST_ROWS)
    width = min(_MOST_COLUMNS, page.width - 8)
    step_seconds = summary.seconds / width
    columns = [
        _during(summary.timeline, index * step_seconds, (index + 1) * step_seconds)
        for index in range(width)
    ]
    peaks = [(max(c.ready for c in counts), max(c.desired for c in counts)) for counts in columns]
    yield heading("Replicas", f"{full} ready, {faint} starting")
    for below in reversed(range(0, summary.peak_replicas, per_row)):
        cells = (full if ready > below else faint if all_ > below else " " for ready, all_ in peaks)
        label = min(below + per_row, summary.peak_replicas)
        yield Text(f"{label:>6} {''.join(cells)}".rstrip())
    middle, end = _clock(summary.seconds / 2), _clock(summary.seconds)
    yield Text(f"{'':7}{_clock(0):<{len(end)}}{middle:^{width - 2 * len(end)}}{end}")


def _during(timeline: Sequence[ReplicaCount], start: float, end: float) -> Sequence[ReplicaCount]:
    first = max(0, bisect(timeline, start, key=lambda count: count.seconds) - 1)
    last = bisect_left(timeline, end, key=lambda count: count.seconds)
    return timeline[first : max(first + 1, last)]


def _decisions(decisions: Sequence[Decision], page: Page) -> Iterator[Text]:
    if not decisions:
        return
    shown = decisions[:_MOST_DECISIONS]
    aside = f"the first {len(shown)} of {len(decisions)}; -o json has all"
    yield heading("Decisions", aside if shown != decisions else "")
    for each in shown:
        yield page.prose(each.message, f"  {_clock(each.seconds):>8}  ", " " * 12)


def _clock(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
