"""Speed, levers and the reasons that a plan gives."""

import json

import pytest

from models.small_configs import CONFIGS
from sizing.declarations import LLAMA_13B, LLAMA_70B, plan
from ullage.api.refusal import Refusal
from ullage.api.units import GIB
from ullage.gpus.pools import pool_for_product
from ullage.models.catalog import catalog_facts
from ullage.models.config import facts_from_config

TEN_USERS = {"model.id": LLAMA_13B, "gpu.count": 1, "capacity.concurrentRequests": 10}
CHEAPEST_FIRST = [
    *("overrides", "context", "typicalTokens", "kvCacheDtype", "maxNumSeqs", "concurrency"),
    *(
        "maxNumBatchedTokens",
        "minTokensPerSecond",
        "enforceEager",
        "reserve",
        "quantization",
        "gpus",
        "cpuOffload",
    ),
    "largerGpu",
]


def levers(result):
    return {lever.name: lever for lever in result.levers}


@pytest.mark.parametrize("card", ["L4", "L40S", "H100"])
def test_one_user_gets_less_than_the_bandwidth_allows_and_many_get_less_still(card):
    result = plan(card)
    weights_without_embedding = result.budget.weights_bytes - 128_256 * 4096 * 2
    ceiling = pool_for_product(card).bandwidth_bytes_per_second / weights_without_embedding
    assert ceiling / 2 < result.speed.tokens_per_second_alone < ceiling
    assert result.speed.tokens_per_second_at_full_load < result.speed.tokens_per_second_alone


def test_a_mixture_of_experts_is_faster_alone_than_a_dense_model_of_its_size():
    mixture, dense = (
        plan("H200", {"model.id": f"Qwen/Qwen3-{size}"}) for size in ("30B-A3B", "32B")
    )
    assert mixture.speed.tokens_per_second_alone > 3 * dense.speed.tokens_per_second_alone


def test_a_least_speed_lowers_max_num_seqs_no_further_than_it_must_and_leaves_the_seats():
    free, fast = plan("H100"), plan("H100", {"capacity.minTokensPerSecond": 80})
    assert 1 < fast.max_num_seqs < fast.seats.full_context < free.max_num_seqs
    assert fast.speed.tokens_per_second_at_full_load >= 80
    pinned = {"engine.overrides.maxNumSeqs": fast.max_num_seqs + 1}
    one_more = plan("H100", {"capacity.minTokensPerSecond": 80} | pinned)
    assert one_more.fits
    assert any("not 80" in warning for warning in one_more.warnings)


def test_a_speed_that_one_gpu_cannot_give_takes_more_or_is_refused():
    wanted = {"capacity.minTokensPerSecond": 25}
    assert plan("L4", wanted).gpu.count == 2
    refused = plan("L4", wanted | {"gpu.count": 1})
    assert "estimated" in refused.shortfall
    assert {"minTokensPerSecond", "gpus"} <= {name for name, v in levers(refused).items() if v.fits}


def test_a_least_speed_on_a_card_of_unknown_bandwidth_is_said_not_to_apply():
    pool = pool_for_product("L4").model_copy(update={"bandwidth_bytes_per_second": None})
    result = plan([pool], {"capacity.minTokensPerSecond": 500})
    assert (result.fits, result.speed) == (True, None)
    assert any("is not applied" in warning for warning in result.warnings)


def test_levers_come_cheapest_first_and_gain_what_planning_again_gives():
    before = plan("L40S", TEN_USERS)
    names = [lever.name for lever in before.levers]
    assert names == sorted(names, key=CHEAPEST_FIRST.index)
    assert {"context", "kvCacheDtype", "quantization", "gpus", "cpuOffload", "largerGpu"} <= set(
        names
    )
    for lever in before.levers:
        assert lever.gain_seats == lever.seats - before.seats.full_context
        assert lever.gain_bytes > 0
    offload = levers(before)["cpuOffload"]
    after = plan("L40S", TEN_USERS | {offload.field: offload.value})
    assert (after.fits, after.seats.full_context) == (True, offload.seats)
    assert after.budget.weights_bytes + after.cpu_offload_bytes == before.budget.weights_bytes
    assert after.speed.tokens_per_second_alone < before.speed.tokens_per_second_alone / 5
    one_less = f"{after.cpu_offload_bytes // GIB - 1}Gi"
    assert not plan("L40S", TEN_USERS | {offload.field: one_less}).fits


def test_four_bit_weights_are_offered_only_when_eight_bits_are_not_enough():
    def offered(card):
        result = plan(card, {"model.id": LLAMA_70B, "gpu.count": 1})
        return [(v.fits, "4-bit" in v.change) for v in result.levers if v.name == "quantization"]

    assert offered("H200") == [(True, False)]
    assert offered("A100-80GB")[-1][0]
    assert offered("L4") == [(False, False), (False, True)]


def test_too_many_pinned_sequences_get_the_most_that_would_fit():
    pinned = {"gpu.count": 1, "engine.version": "0.11.0", "engine.overrides.maxNumSeqs": 1500}
    most = int(levers(plan("L4", pinned))["maxNumSeqs"].value)
    assert plan("L4", pinned | {"engine.overrides.maxNumSeqs": most}).fits
    assert not plan("L4", pinned | {"engine.overrides.maxNumSeqs": most + 1}).fits


def test_sliding_windows_get_a_small_batch_which_seats_more_than_the_default():
    fields = {"model.id": "google/gemma-3-27b-it", "gpu.count": 1, "context.maxTokens": 8192}
    planned = plan("H100", fields)
    large = {"engine.overrides.maxNumBatchedTokens": 8192, "capacity.concurrentRequests": 50}
    refused = plan("H100", fields | large)
    assert planned.seats.full_context >= 2 * refused.seats.full_context
    assert levers(refused)["maxNumBatchedTokens"].seats == planned.seats.full_context


def test_a_pinned_utilization_warns_within_uncertainty_and_is_refused_beyond_it():
    fields = {"gpu.count": 1, "engine.overrides.maxNumSeqs": 8}
    tight = plan("4090", fields | {"engine.overrides.gpuMemoryUtilization": 0.98})
    assert tight.fits
    assert any("may run out of memory" in warning for warning in tight.warnings)
    refused = plan("4090", fields | {"engine.overrides.gpuMemoryUtilization": 1})
    assert (levers(refused)["utilization"].value, levers(refused)["utilization"].fits) == (
        "0.97",
        True,
    )


def test_checking_a_utilization_alone_says_what_vllms_own_max_num_seqs_would_do():
    fields = {"gpu.count": 1, "context.maxTokens": 32768, "engine.version": "0.11.0"}
    result = plan("A10G", fields | {"engine.overrides.gpuMemoryUtilization": 0.9})
    assert any("vLLM takes 256" in text and "too little" in text for text in result.warnings)


@pytest.mark.parametrize(
    ("card", "gpus", "warns"), [("H100", 1, False), ("H100", 2, True), ("B200", 1, True)]
)
def test_hardware_that_the_fit_has_not_seen_is_named(card, gpus, warns):
    assert any("not fitted" in text for text in plan(card, {"gpu.count": gpus}).warnings) == warns


def test_a_model_that_the_engine_has_dropped_is_refused():
    facts = facts_from_config(json.dumps(CONFIGS["jamba"]), "file")
    fields = {"context.maxTokens": 512, "model.weightsSize": "1Gi"}
    assert plan("H100", fields, facts).fits
    with pytest.raises(Refusal, match="no longer runs"):
        plan("H100", fields | {"engine.version": "0.35.0"}, facts)


def test_a_hybrid_model_with_more_sequences_than_state_blocks_is_refused():
    hybrid = {"model.id": "Qwen/Qwen3-Next-80B-A3B-Instruct", "gpu.count": 4}
    small_cache = hybrid | {"engine.overrides.kvCacheMemory": "512Mi"}
    assert plan("H100", small_cache).fits
    refused = plan("H100", small_cache | {"engine.overrides.maxNumSeqs": 1024})
    assert "does not start with a max-num-seqs of 1,024" in refused.shortfall
    assert levers(refused)["maxNumSeqs"].fits


def test_a_plan_says_why_its_gpu_was_chosen_and_names_a_better_buy():
    pools = [pool_for_product(card).model_copy(update={"max_gpus": 1}) for card in ("H100", "L4")]
    cheapest = plan(pools)
    assert cheapest.choice.startswith("NVIDIA-L4 fits with the least GPU memory")
    assert any("gpu.products to H100" in warning for warning in cheapest.warnings)
    assert "first of gpu.products" in plan(pools, {"gpu.products": ["H100", "L4"]}).choice
    assert "comes nearest" in plan(pools, {"capacity.concurrentRequests": 5000}).choice


def test_gemma_4_gets_a_batch_that_holds_one_video():
    fields = {"model.id": "google/gemma-3-27b-it"}
    facts = catalog_facts(fields["model.id"])
    newer = facts.model_copy(
        update={"shape": facts.shape.model_copy(update={"model_type": "gemma4_text"})}
    )
    batches = [plan("H100", fields, each).max_num_batched_tokens for each in (facts, newer)]
    assert batches == [2048, 2496]
