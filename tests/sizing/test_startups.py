"""The planner against start-ups on real GPUs, transcribed by a model from public logs."""

import json
from statistics import mean

import pytest

from sizing.declarations import plan, public_data
from ullage.api.units import GIB
from ullage.gpus.nodes import pool_for_product
from ullage.models.config import facts_from_config
from ullage.vllm.rules import default_batch_limits, memory_rules
from ullage.vllm.versions import EngineVersion


def replay(row, facts):
    rules = memory_rules(EngineVersion.parse(row["engine_version"]))
    defaults = default_batch_limits(rules, pool_for_product(row["gpu"]))
    fields = {
        "model.weightsSize": f"{row['observed']['weights_gib'] * row['tensor_parallel']}Gi",
        "model.dtype": row["dtype"],
        "context.maxTokens": min(row["max_model_len"], facts.shape.max_context_tokens),
        "gpu.count": row["tensor_parallel"],
        "engine.version": row["engine_version"],
        "engine.kvCacheDtype": row["kv_cache_dtype"],
        "engine.enforceEager": row["enforce_eager"],
        "engine.overrides.maxNumSeqs": row["max_num_seqs"] or defaults.sequences,
        "engine.overrides.maxNumBatchedTokens": row["max_num_batched_tokens"],
        "engine.overrides.gpuMemoryUtilization": row["gpu_memory_utilization"],
    }
    return plan(row["gpu"], fields, facts)


@pytest.fixture(scope="module")
def startups():
    path = public_data("startups.jsonl")
    replayed = []
    for row in map(json.loads, path.read_text().splitlines()):
        facts = facts_from_config((path.parent / row["config"] / "config.json").read_text(), "file")
        if facts.shape:
            replayed.append((row, replay(row, facts)))
    assert replayed
    return replayed


def test_the_low_bound_is_never_above_what_vllm_got(startups):
    gaps = {
        row["id"]: row["observed"]["kv_gib"] - p.kv_cache_low_bytes / GIB for row, p in startups
    }
    print(f"\nlow bound under the real cache: {min(gaps.values()):.2f} GiB at least,", end=" ")
    print(f"{mean(gaps.values()):.2f} GiB on average")
    assert [name for name, gap in gaps.items() if gap < 0] == []


def test_the_expected_cache_is_within_a_quarter_gib_on_average(startups):
    errors = [abs(row["observed"]["kv_gib"] - p.budget.kv_cache_bytes / GIB) for row, p in startups]
    print(f"\n{len(errors)} start-ups: mean error {mean(errors):.2f}, worst {max(errors):.2f} GiB")
    assert mean(errors) <= 0.25


def test_a_token_costs_what_vllm_logged(startups):
    for row, result in startups:
        if tokens := row["observed"].get("kv_tokens"):
            logged_bytes = row["observed"]["kv_gib"] * GIB / tokens
            assert result.kv_bytes_per_token == pytest.approx(logged_bytes, rel=0.005), row["id"]
