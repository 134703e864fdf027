"""A simulation for people to read."""

import math
from bisect import bisect, bisect_left
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from rich.text import Text

from ullage.admission.request import Shed
from ullage.api.units import counted, divide_up
from ullage.cli.page import Page, heading
from ullage.inputs.traces import Trace
from ullage.simulation.replay import TOO_LONG
from ullage.simulation.report import Simulation
from ullage.simulation.summary import Percentiles, ReplicaCount, ScalingStep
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
    report: Simulation, title: str, trace: Trace, reword: Callable[[str], str]
) -> None:
    page = Page()
    sections = [
        list(map(page.prose, [headline(report, title), *_describe_trace(report, trace)])),
        list(_result(report)),
        list(_latency(report)),
        list(_chart(report, page)),
        _decisions(report.summary.decisions, page),
        page.listed("Warnings", map(reword, report.warnings()), "- "),
        [page.prose(_describe_target(report)), page.prose(describe_engine(report))],
    ]
    page.print(sections)


def headline(report: Simulation, title: str) -> str:
    gpu, bounds = report.plan.gpu, report.bounds
    replicas = f"{bounds.min_replicas} to {bounds.max_replicas} replicas"
    if bounds.min_replicas == bounds.max_replicas:
        replicas = counted(bounds.max_replicas, "replica")
    gpus = describe_gpus(gpu.product, gpu.count, gpu.shared)
    gateway = "" if report.spec.gateway.enabled else ", with no gateway"
    return f"Simulated: {title} as {replicas} of {gpus}{gateway}"


def describe_engine(report: Simulation) -> str:
    figures, stated = report.engine_figures, report.settings.speeds
    origin = "estimated from the GPU's data sheet, not measured"
    if any(stated):
        origin = "fitted to those stated" if all(stated) else "partly stated and partly estimated"
    return (
        f"A simulated replica starts in {figures.start_up_seconds:g} s and holds "
        f"{figures.kv_cache_tokens:,} tokens. It reads {figures.prefill_tokens_per_second:,.0f} "
        f"prompt tokens a second, and writes {figures.tokens_per_second:g} a second for one user "
        f"and {figures.loaded_tokens_per_second:g} for each when full. These speeds are {origin}."
    )


def _describe_trace(report: Simulation, trace: Trace) -> Iterator[str]:
    requests = report.requests
    yield (
        f"{counted(len(requests), 'request')} in {_clock(requests[-1].arrival_seconds)}, with a "
        f"mean of {fmean(each.prompt_tokens for each in requests):,.0f} input and "
        f"{fmean(each.output_tokens for each in requests):,.0f} output tokens"
    )
    time, prompt, output = trace.columns.values()
    unit = f" in {trace.time_unit}" if trace.time_unit else ""
    yield f"Columns: time{unit} from {time}, input from {prompt}, output from {output}"


def _describe_target(report: Simulation) -> str:
    target = report.target
    prefill = f" plus {target.prefill_times} times the prompt's prefill"
    return (
        f"The target is a first token within {target.first_token_seconds:g} s"
        f"{prefill if target.prefill_times else ''}, then {target.tokens_per_second:g} tokens a "
        "second."
    )


def _result(report: Simulation) -> Iterator[Text]:
    service, requests = report.summary.service, report.summary.service.requests

    def row(name: str, figure: str, note: str = "") -> Text:
        return Text(f"  {name:<15}{figure:>9}  {note}".rstrip())

    def part(name: str, count: int, note: str = "") -> Text:
        share = count / requests.total
        if 0 < share < 1:  # Only all are 100%, and only none are 0%.
            share = min(0.999, max(0.001, share))
        return row(name, f"{count:,}", f"{share:>6.1%}  {note}")

    replicas = f"mean {report.mean_replicas:.1f} replicas, peak {report.summary.peak_replicas}"
    verdict = ""
    if (percent := report.settings.target_percent) is not None:
        verdict = f"{'misses' if report.misses_target else 'meets'} {percent:g}%"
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


def _latency(report: Simulation) -> Iterator[Text]:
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


def _chart(report: Simulation, page: Page) -> Iterator[Text]:
    summary = report.summary
    if not (report.spec.autoscaling and summary.peak_replicas):
        return
    full, faint = "█░" if page.has_unicode else "#."
    per_row = divide_up(summary.peak_replicas, _MOST_ROWS)
    width = min(_MOST_COLUMNS, page.width - 8)
    step_seconds = summary.seconds / width
    peaks = [_peaks(summary.timeline, at * step_seconds, step_seconds) for at in range(width)]
    yield heading("Replicas", f"{full} ready, {faint} starting")
    for below in reversed(range(0, summary.peak_replicas, per_row)):
        cells = (full if ready > below else faint if all_ > below else " " for ready, all_ in peaks)
        label = min(below + per_row, summary.peak_replicas)
        yield Text(f"{label:>6} {''.join(cells)}".rstrip())
    middle, end = _clock(summary.seconds / 2), _clock(summary.seconds)
    yield Text(f"{'':7}{_clock(0):<{len(end)}}{middle:^{width - 2 * len(end)}}{end}")


def _peaks(timeline: Sequence[ReplicaCount], start: float, seconds: float) -> tuple[int, int]:
    """The most replicas that were ready in that time, and the most that were asked for."""
    first = max(0, bisect(timeline, start, key=lambda count: count.seconds) - 1)
    last = bisect_left(timeline, start + seconds, key=lambda count: count.seconds)
    counts = timeline[first : max(first + 1, last)]
    return max(count.ready for count in counts), max(count.desired for count in counts)


def _decisions(decisions: Sequence[ScalingStep], page: Page) -> list[Text]:
    shown = decisions[:_MOST_DECISIONS]
    aside = f"the first {len(shown)} of {len(decisions)}; -o json has all"
    lines = [page.prose(each.message, f"  {_clock(each.seconds):>8}  ", " " * 12) for each in shown]
    return [heading("Decisions", aside if shown != decisions else ""), *lines] if lines else []


def _clock(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
