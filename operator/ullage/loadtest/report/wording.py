"""What the terminal and the HTML both say. The server's text is cut short here, not escaped."""

from collections import Counter
from typing import Literal, NamedTuple

from ullage.api.units import counted
from ullage.loadtest.report.figures import count, number, percent, size
from ullage.loadtest.results import LoadReport
from ullage.sizing.wording import describe_gpus

Tone = Literal["good", "mixed", "bad"]

_MOST_NAME_CHARACTERS = 120
_MOST_ERROR_CHARACTERS = 300
_MOST_PROSE_CHARACTERS = 1000
_MOST_ERRORS = 10
_TEXT_BY_BOTTLENECK = {
    "cache": "The KV cache came first.",
    "slots": "The sequence slots came first.",
    "compute": "Compute and bandwidth came first.",
    "errors": "Errors came first.",
}


class ReportRow(NamedTuple):
    """A label with its value, which is None if it was not measured, and a remark."""

    label: str
    value: str | None
    aside: str = ""


def clipped(text: str, most_characters: int = _MOST_PROSE_CHARACTERS) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most_characters else f"{line[:most_characters]}..."


def title(report: LoadReport) -> str:
    return f"Load test of {clipped(report.server.name, _MOST_NAME_CHARACTERS)}"


def headline(report: LoadReport) -> tuple[str, Tone]:
    most_users = report.verdict.most_users
    if most_users is None or not report.steps:
        return "No step finished", "bad" if report.ending == "serverFailed" else "mixed"
    missed = min((step.users for step in report.steps if step.violations), default=None)
    if not most_users:
        return f"The target was missed with {counted(report.steps[0].users, 'user')}", "bad"
    held = f"The target held up to {counted(most_users, 'user')}"
    if report.ending == "serverFailed":
        return f"{held}, and then the server failed", "bad"
    if missed is not None:
        return f"{held}, and was missed with {missed:,}", "mixed"
    if report.verdict.reserve_held is False:
        return f"{held}, but the reserve did not", "mixed"
    return f"{held}, the most tested", "good" if report.ending == "finished" else "mixed"


def verdict_rows(report: LoadReport) -> list[ReportRow]:
    verdict = report.verdict
    reserve = {True: "It held.", False: "It did not hold.", None: ""}[verdict.reserve_held]
    bottleneck = _TEXT_BY_BOTTLENECK.get(verdict.bottleneck or "", "")
    # The headline and the list of missed steps have said how these ended.
    ending = "" if report.ending in ("finished", "targetMissed") else report.ending_message
    rows = [
        ("Ending", "", ending),
        ("Bottleneck", bottleneck, verdict.bottleneck_evidence),
        ("Reserve", reserve, verdict.reserve_evidence),
        ("Advice", "", verdict.advice),
    ]
    for change in verdict.changes:
        now = "" if change.current is None else f" (now {change.current:.12g})"
        rows.append(("Change", f"Set {change.field} to {change.value:.12g}{now}.", change.why))
    return [ReportRow(label, lead, clipped(rest)) for label, lead, rest in rows if lead or rest]


def setting(report: LoadReport) -> list[ReportRow]:
    info, target, gpu = report.server, report.target, report.server.gpu
    server = [
        info.replicas is not None and counted(info.replicas, "replica"),
        gpu and describe_gpus(clipped(gpu.product, _MOST_NAME_CHARACTERS), gpu.count, gpu.shared),
        info.max_model_len and f"a context of {info.max_model_len:,} tokens",
        info.max_num_seqs and counted(info.max_num_seqs, "sequence slot"),
        info.reserve_percent is not None and f"a reserve of {info.reserve_percent:g}%",
    ]
    goals = [
        f"first token within {target.first_token_seconds:g} s (p95)",
        f"{target.tokens_per_second_per_user:g} tokens a second for each user (p50)",
        target.latency_seconds and f"whole request within {target.latency_seconds:g} s (p95)",
        f"at most {target.failed_percent:g}% refused or failed",
    ]
    rows = {
        "Model": clipped(info.model, _MOST_NAME_CHARACTERS),
        "Server": ", ".join(str(part) for part in server if part),
        "Workload": clipped(report.workload),
        "Target": ", ".join(str(goal) for goal in goals if goal),
    }
    if budget := info.budget:
        rows["Budget"] = (
            f"weights {size(budget.weights_bytes)}, KV cache {size(budget.kv_cache_bytes)}, "
            f"runtime {size(budget.runtime_bytes)}, reserve {size(budget.reserve_bytes)}"
        )
    return [ReportRow(label, text) for label, text in rows.items() if text]


def totals(report: LoadReport) -> list[ReportRow]:
    if not report.steps:
        return []
    info, sums = report.server, report.totals
    of_gpu = f"of {size(info.gpu.memory_bytes)}" if info.gpu else ""
    of_cache = "" if info.kv_cache_tokens is None else f"of {info.kv_cache_tokens:,} tokens"
    return [
        ReportRow("Weights", size(info.weights_bytes), "on one GPU"),
        ReportRow("Peak cache use", percent(sums.peak_kv_occupancy), of_cache),
        ReportRow("GPU memory under load", size(sums.gpu_used_bytes), of_gpu),
        ReportRow("OOM count", count(sums.ooms)),
        ReportRow("Peak throughput", number(sums.peak_output_tokens_per_second), "tokens a second"),
        ReportRow("Largest context", count(sums.largest_context_tokens), "tokens"),
        ReportRow("Mean input", count(sums.mean_input_tokens), "tokens"),
        ReportRow("Mean output", count(sums.mean_output_tokens), "tokens"),
        ReportRow("Peak concurrency", count(sums.peak_concurrency), "at once"),
        ReportRow("Peak queue depth", count(sums.peak_queue_depth), "waiting"),
    ]


def missed_steps(report: LoadReport) -> list[ReportRow]:
    return [
        ReportRow(counted(step.users, "user"), clipped("; ".join(step.violations)))
        for step in report.steps
        if step.violations
    ]


def errors(report: LoadReport) -> list[ReportRow]:
    """The commonest first, each labelled with its count."""
    counts: Counter[str] = Counter()
    for step in report.steps:
        for text, times in step.error_counts.items():
            counts[clipped(text, _MOST_ERROR_CHARACTERS) or "(no message)"] += times
    ranked = counts.most_common()
    shown, rest = ranked[:_MOST_ERRORS], ranked[_MOST_ERRORS:]
    if rest:
        others = f"{counted(len(rest), 'other message')}; -o json has all"
        shown.append((others, sum(times for _, times in rest)))
    return [ReportRow(f"{times:,} x", text) for text, times in shown]
