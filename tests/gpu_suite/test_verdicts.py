import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gpu_suite.run import Run, accuracy_row
from gpu_suite.samples import Sample, filling_workload
from gpu_suite.settings import declared_spec
from gpu_suite.startup import read_startup
from gpu_suite.verdicts import failed_checks, low_bound, report
from sizing.declarations import declare, plan, public_data
from ullage.api.units import GIB

PLAN = plan("L4", {"gpu.count": 2})
LOW_GIB = PLAN.kv_cache_low_bytes / GIB
RESERVE_BYTES = PLAN.gpu.memory_bytes // 10 + 1
ENOUGH = (RESERVE_BYTES, RESERVE_BYTES)


def sample(free_bytes=ENOUGH, occupancy=0.99, waiting=2, **more):
    metrics = (
        f"vllm:num_requests_running 8\nvllm:num_requests_waiting {waiting}\n"
        f"vllm:kv_cache_usage_perc {occupancy}\n"
    )
    return Sample(metrics, free_bytes, **more)


def got(kv_gib):
    return read_startup(f"Available KV cache memory: {kv_gib:.2f} GiB")


HEALTHY = Run(
    started=datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),
    spec=declare(),
    plan=PLAN,
    startup=got(LOW_GIB),
    cache_tokens=PLAN.kv_cache_tokens,
    samples=[sample(occupancy=0, waiting=0), Sample("", ENOUGH), sample()],
    answers=10,
    failures=[],
    engine_survived=True,
)
SHARED = PLAN.model_copy(update={"gpu": PLAN.gpu.model_copy(update={"shared": True})})
CASES = {
    "exactly at the bounds": ({}, []),
    "below the low bound": ({"startup": got(LOW_GIB - 0.02)}, ["low_bound"]),
    "a silent log": ({"startup": read_startup("")}, ["low_bound"]),
    "too few tokens": ({"cache_tokens": PLAN.kv_cache_tokens // 2}, ["seats"]),
    "no cache_config_info": ({"cache_tokens": None}, ["seats"]),
    "a cache with room": ({"samples": [sample(occupancy=0.9)]}, ["full_load", "reserve"]),
    "no queue": ({"samples": [sample(waiting=0)]}, ["full_load", "reserve"]),
    "no samples": ({"samples": []}, ["full_load", "reserve"]),
    "no NVML": ({"samples": [sample((), nvml_error="no library")]}, ["reserve"]),
    "NVML only when idle": ({"samples": [sample(occupancy=0), sample(())]}, ["reserve"]),
    "one GPU unseen": ({"samples": [sample(ENOUGH[:1])]}, ["reserve"]),
    "one dip on the second GPU": (
        {"samples": [sample(), sample((RESERVE_BYTES, RESERVE_BYTES - 2), occupancy=0.5)]},
        ["reserve"],
    ),
    "a shared GPU": ({"plan": SHARED}, ["reserve"]),
    "a lost request": ({"failures": ["EOFError"]}, ["serving"]),
    "no answer": ({"answers": 0}, ["serving"]),
    "a restart": ({"engine_survived": False}, ["serving"]),
}


@pytest.mark.parametrize(("changes", "failing"), CASES.values(), ids=CASES)
def test_a_run_fails_exactly_the_checks_that_it_breaks_or_cannot_show(changes, failing):
    run = replace(HEALTHY, **changes)
    assert failed_checks(run) == failing
    assert report(run).count("FAILED") == len(failing)


def test_the_error_of_the_expected_cache_is_relative_to_the_measured_one():
    twice = got(2 * PLAN.budget.kv_cache_bytes / GIB)
    assert "off by -50.0%" in low_bound(replace(HEALTHY, startup=twice)).detail


def test_the_report_ends_in_a_row_with_the_keys_of_the_public_data_in_their_order():
    public = json.loads(public_data("startups.jsonl").read_text().splitlines()[-1])
    row = json.loads(report(HEALTHY).splitlines()[-1])
    assert (list(row), list(row["observed"])) == (list(public), list(public["observed"]))


@pytest.mark.parametrize(("log", "simulated"), [("", False), ("This engine is simulated:", True)])
def test_a_row_says_whether_it_is_simulated(log, simulated):
    row = accuracy_row(replace(HEALTHY, startup=read_startup(log)))
    assert ("simulated" in row["id"], "simulated" in row["source"]) == (simulated, simulated)


@pytest.mark.parametrize("card", ["T4", "L4", "L40S", "H100", "H200"])
def test_the_default_load_overflows_the_default_models_cache_within_its_context(card):
    spec = declared_spec({})
    context = {f"context.{key}": value for key, value in spec["context"].items()}
    planned = plan(card, {"model.id": spec["model"]["id"], "gpu.count": 1, **context})
    workload = filling_workload(planned, planned.kv_cache_tokens)
    request_tokens = workload.prompt_words + workload.output_tokens
    assert planned.fits
    assert request_tokens < planned.max_model_len
    assert min(workload.users, planned.max_num_seqs) * request_tokens > planned.kv_cache_tokens
