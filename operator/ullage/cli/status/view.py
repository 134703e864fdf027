"""One deployment in full, for people to read. What its status does not hold is left out."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import chain

from rich.text import Text

from ullage.api.conditions import ConditionType
from ullage.api.plan import Plan
from ullage.api.scaling import ScalingDecision
from ullage.api.status import Measured
from ullage.api.units import counted, format_size
from ullage.cli.page import Page
from ullage.cli.plan_view import ASCII_BLOCKS, BLOCKS, budget_lines
from ullage.cli.status.ages import age, span
from ullage.cli.status.failure import last_failure, remedies
from ullage.cli.status.load import live_load
from ullage.sizing.wording import describe_gpus
from ullage.status.snapshot import Snapshot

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


def describe(snapshot: Snapshot, now: datetime, page: Page) -> list[list[Text]]:
    status = snapshot.status
    sections = [
        chain(summary(snapshot, now, page), _last_failed(snapshot, now, page)),
        concerns(snapshot, now, page),
        live_load(snapshot.live, page),
        _memory(status.plan, page),
        _measurement(status.measured, page),
        _load(snapshot, now, page),
        _scaling(snapshot, now, page),
        remedies(status, now, page),
        last_failure(status, now, page),
    ]
    return [list(section) for section in sections]


def summary(snapshot: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    status, title = snapshot.status, f"{snapshot.namespace}/{snapshot.name}"
    if ready := status.condition(ConditionType.READY):
        verdict, style = _VERDICTS[ready.status]
        since = age(ready.last_transition_time, now)
        line = page.prose(f"{title} {verdict} (for {since}): {ready.reason}")
        line.highlight_words([verdict], style)
        yield line
        yield page.prose(ready.message)
    else:
        yield page.prose(f"{title} has no status yet. If this lasts, check that the operator runs.")
    if snapshot.outdated:
        yield page.prose(
            f"This describes generation {status.observed_generation} of the spec; the operator "
            f"has not acted on generation {snapshot.generation} yet."
        )
    plan, pinned = status.plan, status.pinned
    yield from page.row(
        "model",
        snapshot.model,
        pinned and f"vLLM {pinned.engine_version}",
        plan and describe_gpus(plan.gpu.product, plan.gpu.count, plan.gpu.shared),
    )
    yield from page.row("url", status.url)
    if ready:
        yield from page.row("replicas", *_replicas(snapshot))
    if plan and plan.kv_bytes_per_token:
        seats = {plan.max_model_len: plan.seats.full_context}
        seats.setdefault(plan.typical_tokens, plan.seats.typical)
        each = (f"{counted(count, 'request')} of {size:,} tokens" for size, count in seats.items())
        yield from page.row("seats", f"{' or '.join(each)} a replica")


def _last_failed(snapshot: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    """A watch in a small window shows only the top."""
    if failure := snapshot.status.last_failure:
        yield from page.row("last failed", f"{age(failure.time, now)} ago, phase {failure.phase}")


def _replicas(snapshot: Snapshot) -> Iterator[str]:
    status = snapshot.status
    wanted = "" if status.desired_replicas is None else f" of {status.desired_replicas} wanted"
    yield f"{status.ready_replicas} ready{wanted}"
    if status.replicas > status.ready_replicas:
        yield f"{status.replicas - status.ready_replicas} not ready"
    if status.replicas > status.updated_replicas:
        yield f"{status.replicas - status.updated_replicas} on an earlier template"
    if most := snapshot.declared("autoscaling", "maxReplicas"):
        yield f"autoscaled from {snapshot.declared('autoscaling', 'minReplicas')} to {most}"


def concerns(snapshot: Snapshot, now: datetime, page: Page) -> list[Text]:
    ready = snapshot.status.condition(ConditionType.READY)
    warnings = snapshot.status.plan.warnings if snapshot.status.plan else []
    items = []
    for concern in snapshot.concerns:
        # The time is that of the status, which says nothing about a warning on a true condition.
        since = "" if concern.status == "True" else f", {age(concern.last_transition_time, now)}"
        message = "see above" if ready and concern.message in ready.message else concern.message
        items.append(f"{concern.type} ({concern.reason}{since}): {message}")
    items += (f"The plan warns: {warning}" for warning in warnings)
    return page.listed("Needs attention", items, "- ")


def _memory(plan: Plan | None, page: Page) -> Iterator[Text]:
    """A model that could not be sized has a plan, and zeros in place of a budget."""
    if plan and plan.kv_bytes_per_token and plan.gpu.memory_bytes:
        blocks = BLOCKS if page.has_unicode else ASCII_BLOCKS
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
        yield page.heading("Engine").append(f"{'predicted':>18}{'measured':>13}")
        yield from rows


def _load(snapshot: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    scaling, lengths = snapshot.status.scaling, snapshot.status.context
    rows = []
    if scaling and (decision := scaling.last_decision):
        rows += page.row(f"{age(decision.time, now)} ago", *_load_at(decision))
    if scaling and (capacity := scaling.throughput):
        sustained = f"a replica sustains {capacity.tokens_per_second:,.0f} tokens a second"
        rows += page.row("capacity", f"{sustained}, bound by {_LIMITS[capacity.limit]}")
    if lengths:
        suggested = lengths.suggested_typical_tokens
        rows += page.row(
            "lengths",
            f"median {lengths.median_tokens:,} and p95 {lengths.p95_tokens:,} tokens in "
            f"{counted(lengths.requests, 'request')}, last changed {age(lengths.time, now)} ago",
            suggested != snapshot.declared("context", "typicalTokens")
            and f"they suggest context.typicalTokens: {suggested}",
        )
    if rows:
        yield page.heading("Load", "as last recorded")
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


def _scaling(snapshot: Snapshot, now: datetime, page: Page) -> Iterator[Text]:
    if (scaling := snapshot.status.scaling) is None:
        return
    rows = []
    if decision := scaling.last_decision:
        rows += page.row(f"{age(decision.time, now)} ago", decision.message)
    if window := scaling.lull:
        needed = counted(window.needed_replicas, "replica")
        rows += page.row("stabilizing", f"at most {needed} needed for {age(window.since, now)}")
    if scaling.idle_since:
        rows += page.row("idle", f"no request for {age(scaling.idle_since, now)}")
    if (bursts := scaling.bursts) and bursts.until > now:
        height = f"{bursts.tokens_per_second:,.0f} tokens a second"
        rows += page.row("bursts", f"room for {height} is kept for {age(now, bursts.until)} more")
    if rows:
        yield page.heading("Scaling")
        yield from rows
