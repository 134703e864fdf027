"""One deployment in full, for people to read. What its status does not hold is left out."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import chain

from rich.text import Text

from ullage.api.plan import Plan
from ullage.api.scaling import ScalingDecision
from ullage.api.status import Measured
from ullage.api.units import counted, format_size
from ullage.cli.page import Page
from ullage.cli.plan_view import ASCII_BLOCKS, BLOCKS, budget_lines
from ullage.cli.status.failure import last_failure, remedies
from ullage.cli.status.live_view import live_load
from ullage.cli.status.rows import heading, row
from ullage.cli.status.snapshot import Snapshot, age, span
from ullage.sizing.wording import describe_gpus

_VERDICTS = {
    "True": ("is ready", "bold green"),
    "False": ("is not ready", "bold red"),
    "Unknown": ("may not be ready", "bold yellow"),
}
_LIMITS = {
    "KVCache": "its KV cache",
    "Slots": "its sequence slots",
    "Prefill": "prefill",
    "DecodePace": "the pace of decoding",
}


def describe(seen: Snapshot, now: datetime, page: Page) -> list[list[Text]]:
    status = seen.status
    sections = [
        chain(summary(seen, now, page), _last_failed(seen, now, page)),
        concerns(seen, now, page),
        live_load(seen.live, page),
        _memory(status.plan, page),
        _measurement(status.measured, page),
        _load(seen, now, page),
        _scaling(seen, now, page),
        remedies(status, now, page),
        last_failure(status, now, page),
    ]
    return [list(section) for section in sections]


def summary(seen: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    status, title = seen.status, f"{seen.namespace}/{seen.name}"
    if ready := status.condition("Ready"):
        verdict, style = _VERDICTS[ready.status]
        since = age(ready.last_transition_time, now)
        line = page.prose(f"{title} {verdict} (for {since}): {ready.reason}")
        line.highlight_words([verdict], style)
        yield line
        yield page.prose(ready.message)
    else:
        yield page.prose(f"{title} has no status yet. If this lasts, check that the operator runs.")
    if seen.outdated:
        yield page.prose(
            f"This describes generation {status.observed_generation} of the spec; the operator "
            f"has not acted on generation {seen.generation} yet."
        )
    plan, pinned = status.plan, status.pinned
    yield from row(
        page,
        "model",
        seen.model,
        pinned and f"vLLM {pinned.engine_version}",
        plan and describe_gpus(plan.gpu.product, plan.gpu.count, plan.gpu.shared),
    )
    yield from row(page, "url", status.url)
    if ready:
        yield from row(page, "replicas", *_replicas(seen))
    if plan and plan.kv_bytes_per_token:
        seats = {plan.max_model_len: plan.seats.full_context}
        seats.setdefault(plan.typical_tokens, plan.seats.typical)
        each = (f"{counted(count, 'request')} of {size:,} tokens" for size, count in seats.items())
        yield from row(page, "seats", f"{' or '.join(each)} a replica")


def _last_failed(seen: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    """A watch in a small window shows only the top."""
    if failure := seen.status.last_failure:
        yield from row(page, "last failed", f"{age(failure.time, now)} ago, phase {failure.phase}")


def _replicas(seen: Snapshot) -> Iterator[str]:
    status = seen.status
    wanted = "" if status.desired_replicas is None else f" of {status.desired_replicas} wanted"
    yield f"{status.ready_replicas} ready{wanted}"
    if status.replicas > status.ready_replicas:
        yield f"{status.replicas - status.ready_replicas} not ready"
    if status.replicas > status.updated_replicas:
        yield f"{status.replicas - status.updated_replicas} on an earlier template"
    if most := seen.declared("autoscaling", "maxReplicas"):
        yield f"autoscaled from {seen.declared('autoscaling', 'minReplicas')} to {most}"


def concerns(seen: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    ready = seen.status.condition("Ready")
    warnings = seen.status.plan.warnings if seen.status.plan else []
    if seen.concerns or warnings:
        yield heading(page, "Needs attention")
    for concern in seen.concerns:
        # The time is that of the status, which says nothing about a warning on a true condition.
        since = "" if concern.status == "True" else f", {age(concern.last_transition_time, now)}"
        message = "see above" if ready and concern.message in ready.message else concern.message
        yield page.prose(f"{concern.type} ({concern.reason}{since}): {message}", "  - ", "    ")
    for warning in warnings:
        yield page.prose(f"The plan warns: {warning}", "  - ", "    ")


def _memory(plan: Plan | None, page: Page) -> Iterator[Text]:
    """A model that could not be sized has a plan, and zeros in place of a budget."""
    if plan and plan.kv_bytes_per_token and plan.gpu.memory_bytes:
        blocks = BLOCKS if page.console.encoding.startswith("utf") else ASCII_BLOCKS
        title, *parts = budget_lines(plan, blocks)
        note = ", as planned" if plan.fits else ", in a plan that does not fit"
        yield title.append(note, style="not bold")
        yield from parts


def _measurement(measured: Measured | None, page: Page) -> Iterator[Text]:
    if measured is None:
        return
    pairs: list[tuple[str, int | None, int | None, Callable[[int], str]]] = [
        ("weights", measured.predicted_weights_bytes, measured.weights_bytes, format_size),
        ("KV cache", measured.predicted_kv_cache_bytes, measured.kv_cache_bytes, format_size),
        ("KV tokens", measured.predicted_kv_cache_tokens, measured.kv_cache_tokens, "{:,}".format),
    ]
    rows = []
    for label, predicted, found, show in pairs:
        if found is not None:
            expected = show(predicted) if predicted else "unknown"
            gap = f"{found / predicted - 1:>+z9.1%}" if predicted else ""
            rows.append(Text(f"  {label:<11}{expected:>11}{show(found):>13}{gap}"))
    if measured.start_up_seconds is not None:
        rows.append(Text(f"  {'start-up':<22}{span(measured.start_up_seconds):>13}"))
    if rows:
        yield heading(page, "Engine").append(f"{'predicted':>18}{'measured':>13}")
        yield from rows


def _load(seen: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    scaling, lengths = seen.status.scaling, seen.status.context
    rows = []
    if scaling and (decision := scaling.last_decision):
        rows += row(page, f"{age(decision.time, now)} ago", *_load_at(decision))
    if scaling and (pace := scaling.throughput):
        sustained = f"a replica sustains {pace.tokens_per_second:,.0f} tokens a second"
        rows += row(page, "capacity", f"{sustained}, bound by {_LIMITS[pace.limit]}")
    if lengths:
        suggested = lengths.suggested_typical_tokens
        rows += row(
            page,
            "lengths",
            f"median {lengths.median_tokens:,} and p95 {lengths.p95_tokens:,} tokens in "
            f"{counted(lengths.requests, 'request')}, last changed {age(lengths.time, now)} ago",
            suggested != seen.declared("context", "typicalTokens")
            and f"they suggest context.typicalTokens: {suggested}",
        )
    if rows:
        yield heading(page, "Load", "as last recorded")
        yield from rows


def _load_at(decision: ScalingDecision) -> Iterator[str]:
    """With no replica's metrics, the record's zeros are not readings."""
    if decision.reporting_replicas:
        yield (
            f"{counted(decision.running_requests, 'request')} running and "
            f"{decision.waiting_requests:,} waiting on "
            f"{counted(decision.reporting_replicas, 'replica')}"
        )
        yield f"KV cache {decision.kv_occupancy:.0%} full"
    else:
        yield "no replica was reporting"
        if decision.waiting_requests:
            yield f"{counted(decision.waiting_requests, 'request')} waiting"
    if decision.arriving_tokens_per_second is not None:
        yield f"{decision.arriving_tokens_per_second:,} tokens a second arriving"
    if decision.unserved_requests:
        yield f"{counted(decision.unserved_requests, 'request')} not served"


def _scaling(seen: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    if (scaling := seen.status.scaling) is None:
        return
    rows = []
    if decision := scaling.last_decision:
        rows += row(page, f"{age(decision.time, now)} ago", decision.message)
    if lull := scaling.lull:
        needed = counted(lull.needed_replicas, "replica")
        rows += row(page, "lull", f"at most {needed} needed for {age(lull.since, now)}")
    if scaling.idle_since:
        rows += row(page, "idle", f"no request for {age(scaling.idle_since, now)}")
    if (bursts := scaling.bursts) and bursts.until > now:
        height = f"{bursts.tokens_per_second:,.0f} tokens a second"
        rows += row(page, "bursts", f"room for {height} is kept for {age(now, bursts.until)} more")
    if rows:
        yield heading(page, "Scaling")
        yield from rows
