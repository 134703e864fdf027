"""What the steps add up to. Pure."""

import math
from collections.abc import Iterable, Sequence
from itertools import takewhile

from ullage.api.units import counted
from ullage.loadtest.advice import Advice, advise, restore_reserve
from ullage.loadtest.ceiling import Case, Finding, find_ceiling
from ullage.loadtest.records import LatencyTarget, Step, Subject, Totals, Verdict
from ullage.loadtest.reserve import Reserve
from ullage.loadtest.samples import peak
from ullage.loadtest.workload import Workload


def verdict_of(
    steps: Sequence[Step], subject: Subject, target: LatencyTarget, workload: Workload
) -> Verdict:
    passed = list(takewhile(lambda step: not step.misses, steps))
    most_users = passed[-1].users if passed else 0
    reserve = Reserve.of(subject, steps)
    if not steps:
        finding, advice = Finding(None, "No step finished."), Advice("Let a step finish.")
    elif len(passed) == len(steps):
        finding = Finding(None, f"The target held at every step, to {counted(most_users, 'user')}.")
        advice = Advice(
            f"To find the ceiling, go on with --users {most_users},{2 * most_users},"
            f"{4 * most_users}."
        )
    else:
        tokens = _request_tokens(totals_of(steps), subject, workload)
        step = steps[len(passed)]
        case = Case(step, steps[0], subject, target, tokens, workload.shared_prefix_tokens)
        finding = find_ceiling(case)
        advice = advise(finding.ceiling, case, reserve)
    first = restore_reserve(subject, reserve) or Advice("")
    return Verdict(
        most_users=most_users if steps else None,
        ceiling=finding.ceiling,
        ceiling_evidence=finding.evidence,
        reserve_held=reserve.held,
        reserve_evidence=reserve.evidence,
        changes=[*first.changes, *advice.changes],
        needs_hardware=advice.needs_hardware,
        advice=f"{first.words} {advice.words}".strip(),
    )


def totals_of(steps: Sequence[Step]) -> Totals:
    ooms = [step.ooms for step in steps if step.ooms is not None]
    return Totals(
        peak_kv_occupancy=_highest(step.peak_kv_occupancy for step in steps),
        largest_context_tokens=peak(step.largest_context_tokens for step in steps),
        mean_input_tokens=_mean((step.mean_input_tokens, step.requests) for step in steps),
        mean_output_tokens=_mean((step.mean_output_tokens, step.requests) for step in steps),
        peak_concurrency=peak(step.peak_running_requests for step in steps),
        gpu_used_bytes=peak(step.gpu_used_bytes for step in steps),
        peak_queue_depth=peak(step.peak_queue_depth for step in steps),
        peak_output_tokens_per_second=_highest(step.output_tokens_per_second for step in steps),
        ooms=sum(ooms) if ooms else None,
    )


def _request_tokens(totals: Totals, subject: Subject, workload: Workload) -> int:
    tokens = math.ceil(
        (totals.mean_input_tokens or workload.mean_input_tokens)
        + (totals.mean_output_tokens or workload.mean_output_tokens)
    )
    return min(tokens, subject.max_model_len or tokens)


def _highest(figures: Iterable[float | None]) -> float | None:
    return max((figure for figure in figures if figure is not None), default=None)


def _mean(means_and_counts: Iterable[tuple[float | None, int]]) -> float | None:
    known = [(mean, count) for mean, count in means_and_counts if mean is not None and count]
    return sum(m * count for m, count in known) / sum(c for _, c in known) if known else None
