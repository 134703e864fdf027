"""Whether the plan held. A check that lacks its evidence fails."""

import json
from dataclasses import dataclass

from gpu_suite.run import Run, accuracy_row
from gpu_suite.samples import FULL_OCCUPANCY
from ullage.api.units import GIB

_LOG_ROUNDING_GIB = 0.005


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: str


def low_bound(run: Run) -> Verdict:
    got_gib = run.startup.observed.kv_gib
    if not got_gib:
        return Verdict(False, "the engine's log gives no size for the KV cache")
    low_gib, expected_gib = run.plan.kv_cache_low_bytes / GIB, run.plan.budget.kv_cache_bytes / GIB
    return Verdict(
        got_gib + _LOG_ROUNDING_GIB >= low_gib,
        f"the cache got {got_gib:.2f} GiB on the first GPU; the low bound is {low_gib:.2f} GiB, "
        f"and the expected {expected_gib:.2f} GiB is off by {expected_gib / got_gib - 1:+.1%}",
    )


def seats(run: Run) -> Verdict:
    """Bytes alone would miss a wrong size of one token."""
    if run.cache_tokens is None:
        return Verdict(False, "the engine's cache_config_info gives no size for the KV cache")
    plan = run.plan
    promised_tokens = max(
        plan.seats.full_context * plan.max_model_len, plan.seats.typical * plan.typical_tokens
    )
    return Verdict(
        run.cache_tokens >= promised_tokens,
        f"the cache holds {run.cache_tokens:,} tokens; the plan's seats take {promised_tokens:,}",
    )


def full_load(run: Run) -> Verdict:
    if full := sum(sample.at_full_load for sample in run.samples):
        return Verdict(True, f"{full} of {len(run.samples)} samples had a full cache and a queue")
    peak = max((load.kv_occupancy for s in run.samples if (load := s.load)), default=0)
    return Verdict(
        False,
        f"none of {len(run.samples)} samples had a queue and {FULL_OCCUPANCY:.0%} of the cache in "
        f"use; the peak was {peak:.0%}. A longer context or a larger model fills a large cache",
    )


def reserve(run: Run) -> Verdict:
    gpu, percent = run.plan.gpu, run.spec.gpu.reserve_percent
    measured = [sample for sample in run.samples if sample.free_bytes]
    if gpu.shared:
        return Verdict(False, "NVML counts a whole device, and this one is shared")
    if not measured:
        cause = next((s.nvml_error for s in run.samples if s.nvml_error), "it saw no GPU")
        return Verdict(False, f"NVML gave no sample: {cause}")
    if not any(sample.at_full_load for sample in measured):
        return Verdict(False, "NVML gave no sample at full load")
    if (counts := {len(sample.free_bytes) for sample in measured}) != {gpu.count}:
        return Verdict(False, f"the plan has {gpu.count} GPUs, and NVML saw {sorted(counts)}")
    least_free_bytes = [min(s.free_bytes[index] for s in measured) for index in range(gpu.count)]
    wanted_bytes = gpu.memory_bytes * percent / 100
    each = ", ".join(f"GPU {i} {free / GIB:.2f} GiB" for i, free in enumerate(least_free_bytes))
    return Verdict(
        min(least_free_bytes) >= wanted_bytes,
        f"least free: {each}; the {percent}% reserve is {wanted_bytes / GIB:.2f} GiB",
    )


def serving(run: Run) -> Verdict:
    if run.start_failure:
        return Verdict(False, run.start_failure)
    if not run.engine_survived:
        return Verdict(False, "the engine restarted, or its pod was replaced")
    first = f"; the first: {run.failures[0]}" if run.failures else ""
    return Verdict(
        run.answers > 0 and not run.failures,
        f"{run.answers} requests were answered and {len(run.failures)} failed{first}",
    )


CHECKS = (low_bound, seats, full_load, reserve, serving)


def failed_checks(run: Run) -> list[str]:
    return [check.__name__ for check in CHECKS if not check(run).passed]


def report(run: Run) -> str:
    """The last line is the row."""
    plan, weights_gib = run.plan, run.startup.observed.weights_gib
    loaded = "an unknown size" if weights_gib is None else f"{weights_gib:.2f} GiB"
    lines = [
        f"{'SIMULATED: ' if run.startup.simulated else ''}{plan.gpu.count} x {plan.gpu.product}; "
        f"weights planned at {plan.budget.weights_bytes / GIB:.2f} GiB a GPU, loaded at {loaded}"
    ]
    for check in CHECKS:
        verdict = check(run)
        lines.append(
            f"{'ok    ' if verdict.passed else 'FAILED'} {check.__name__}: {verdict.detail}"
        )
    return "\n".join([*lines, json.dumps(accuracy_row(run))])
