import pytest

from sizing.declarations import LLAMA_8B, LLAMA_13B, LLAMA_70B, plan
from ullage.api.units import GIB, KIB
from ullage.models.catalog import catalog_facts


@pytest.mark.parametrize(
    ("model", "kib"),
    [
        (LLAMA_8B, 128),
        ("Qwen/Qwen3-32B", 256),
        (LLAMA_70B, 320),
        ("Qwen/Qwen3-235B-A22B", 188),
        (LLAMA_13B, 800),
    ],
)
def test_a_token_costs_two_times_layers_heads_head_size_and_bytes(model, kib):
    assert plan("H100", {"model.id": model, "gpu.count": 1}).kv_bytes_per_token == kib * KIB


def test_a_request_of_4096_tokens_takes_537_mb_on_the_8b_model():
    assert round(plan("H100").kv_bytes_per_token * 4096 / 1e6) == 537


@pytest.mark.parametrize(("cache_dtype", "seats"), [("auto", 111), ("fp8", 223)])
def test_60_gb_of_cache_seats_111_and_an_8_bit_cache_doubles_that(cache_dtype, seats):
    fields = {"engine.overrides.kvCacheMemory": "60GB", "engine.kvCacheDtype": cache_dtype}
    result = plan("H200", fields)
    assert result.seats.full_context == seats


@pytest.mark.parametrize(("gpus", "kib"), [(2, 94), (4, 47), (8, 47)])
def test_the_cache_is_split_until_each_gpu_has_one_kv_head(gpus, kib):
    result = plan("H200", {"model.id": "Qwen/Qwen3-235B-A22B", "gpu.count": gpus})
    assert result.kv_bytes_per_token == kib * KIB


@pytest.mark.parametrize(
    ("fields", "gib"),
    [
        ({}, 14.99),
        ({"model.dtype": "float16"}, 14.99),
        ({"model.dtype": "float32"}, 29.98),
        ({"model.quantization": "fp8"}, 8.49),
        ({"gpu.count": 2}, 7.51),
        ({"model.weightsSize": "20Gi", "gpu.count": 4}, 5),
    ],
)
def test_weights_on_one_gpu_are_what_vllm_logs_for_the_8b_model(fields, gib):
    assert plan("H100", fields).budget.weights_bytes / GIB == pytest.approx(gib, abs=0.02)


@pytest.mark.parametrize(
    ("shape", "share"), [({"dtype": "float32"}, 0.5), ({"quantization": "awq"}, 1)]
)
def test_a_float32_checkpoint_is_halved_and_a_quantised_one_is_loaded_as_it_is(shape, share):
    facts = catalog_facts(LLAMA_8B)
    facts = facts.model_copy(update={"shape": facts.shape.model_copy(update=shape)})
    weights_bytes = plan("H100", facts=facts).budget.weights_bytes
    assert weights_bytes == pytest.approx(facts.weights_bytes * share, rel=0.01)


@pytest.mark.parametrize(
    ("fields", "seats"),
    [
        ({}, 63),
        ({"engine.version": "0.34.0"}, 42),
        ({"engine.extraArgs": ["--block-size", "256"]}, 31),
    ],
)
def test_a_request_takes_whole_blocks_and_one_block_is_never_given_out(fields, seats):
    tokens = 128 if not fields else 129
    pins = {"context.maxTokens": tokens, "engine.overrides.kvCacheMemory": "1Gi"}
    assert plan("H100", pins | fields).seats.full_context == seats
