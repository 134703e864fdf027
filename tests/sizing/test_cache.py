import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.small_configs import CONFIGS
from sizing.geometries import geometry_of, logged_concurrency, shape_of
from ullage.api.units import GIB
from ullage.sizing.splits import cache_splits_over

SHAPES = {name: shape_of(config) for name, config in CONFIGS.items()}
FP8 = {"engine.kvCacheDtype": "fp8"}
STATIC_FP8 = {"num_bits": 8, "type": "float", "dynamic": False}


@pytest.mark.parametrize(
    ("family", "options", "blocks"),
    [
        ("gqa", {}, 2048),
        ("gqa", {"version": "0.34"}, 512),
        ("mistral", {"version": "0.25"}, (4096 + 2048) // 16 + 1),
        ("mistral", {}, (4096 + 2 * 2048) // 16 + 1),
        ("gemma3", {}, 2048 + 6 * ((1024 + 2 * 2048) // 16 + 1)),
        # Four sliding layers beside three full ones: one group each, or two groups of sliding.
        ("gemma2", {"version": "0.18"}, 2048 + 385),
        ("gemma2", {"version": "0.17"}, 2048 + 2 * 385),
        ("llama4", {}, 2048 + 3 * (2048 + 2 * 2048) // 16),
        ("llama4", {"version": "0.13"}, 2048),
        ("qwen3-next", {"version": "0.27"}, 228 + 3 * 1),
        ("qwen3-next", {"capability": "8.9"}, 228 + 3 * 2),
        ("qwen3-next", {"capability": "9.0"}, 171 + 3 * 3),
        ("qwen3-next", {}, 171 + 3 * 3),
        ("mamba2", {}, 1),
    ],
)
def test_a_request_of_32768_tokens_takes_blocks_by_kind_and_version(family, options, blocks):
    assert geometry_of(SHAPES[family], 32768, **options).request_blocks(32768) == blocks


@pytest.mark.parametrize(
    ("family", "options", "layer_bytes"),
    [
        ("gqa", {}, 1024),
        ("gqa", {"gpus": 8}, 512),
        ("gqa", {"fields": FP8}, 512),
        ("deepseek-v3", {"gpus": 8}, 1152),
        ("deepseek-v3", {"fields": FP8}, 576),
        ("deepseek-v3.2", {}, 1152 + 132),
        ("deepseek-v3.2", {"fields": FP8}, 656 + 132),
    ],
)
def test_a_token_costs_what_one_gpu_stores_of_it(family, options, layer_bytes):
    assert geometry_of(SHAPES[family], **options).bytes_per_token == 8 * layer_bytes


@pytest.mark.parametrize(
    ("family", "quantization", "version", "share"),
    [
        ("gqa", {"quant_method": "modelopt", "kv_cache_scheme": STATIC_FP8}, "0.14", 0.5),
        ("gqa", {"quant_method": "modelopt", "kv_cache_scheme": STATIC_FP8}, "0.13", 1),
        (
            "gqa",
            {"producer": {"name": "modelopt"}, "quantization": {"kv_cache_quant_algo": "FP8"}},
            "0.33",
            0.5,
        ),
        ("gqa", {"quant_method": "compressed-tensors", "kv_cache_scheme": STATIC_FP8}, "0.17", 0.5),
        ("gqa", {"quant_method": "compressed-tensors", "kv_cache_scheme": None}, "0.33", 1),
        (
            "deepseek-v3",
            {"quant_method": "compressed-tensors", "kv_cache_scheme": STATIC_FP8},
            "0.33",
            1,
        ),
    ],
)
def test_a_checkpoint_can_switch_the_cache_to_fp8(family, quantization, version, share):
    shape = shape_of(CONFIGS[family] | {"quantization_config": quantization})
    plain_bytes = geometry_of(SHAPES[family]).bytes_per_token
    assert geometry_of(shape, version=version).bytes_per_token == share * plain_bytes


@pytest.mark.parametrize(
    ("family", "options", "is_capped"),
    [
        ("nemotron-h", {}, True),
        ("nemotron-h", {"version": "0.17"}, False),
        ("nemotron-h", {"fields": {"engine.enforceEager": True}}, False),
        ("gemma3", {}, False),
    ],
)
def test_graphs_of_a_hybrid_need_a_block_for_each_sequence(family, options, is_capped):
    geometry = geometry_of(SHAPES[family], **options)
    assert geometry.most_sequences(100 * geometry.block_bytes) == (100 if is_capped else None)


def test_a_step_reads_no_further_back_than_the_window():
    assert geometry_of(SHAPES["gemma3"]).read_bytes(5000) == (12 * 1024 + 2 * 5000) * 2048


@pytest.mark.parametrize(
    ("family", "counts"),
    [
        ("gpt-oss", [1, 2, 4]),
        ("qwen3-next", [1, 2, 4]),
        ("nemotron-h", [1, 2, 4, 8]),
        ("granite4", [1, 2, 4, 8, 16]),
    ],
)
def test_the_heads_of_the_cache_limit_the_gpus(family, counts):
    assert [gpus for gpus in range(1, 33) if cache_splits_over(SHAPES[family], gpus)] == counts


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    family=st.sampled_from(sorted(SHAPES)),
    version=st.sampled_from(["0.11", "0.19", "0.33", "0.35"]),
    gpus=st.sampled_from([1, 2, 4]),
    contexts=st.lists(st.integers(16, 32768), min_size=2, max_size=2).map(sorted),
    sizes=st.lists(st.integers(0, 4 * GIB), min_size=2, max_size=2).map(sorted),
)
def test_seats_grow_with_memory_and_stay_within_what_vllm_logs(
    family, version, gpus, contexts, sizes
):
    (short, long), (less, more) = contexts, sizes
    shorter, longer = (geometry_of(SHAPES[family], n, version=version, gpus=gpus) for n in contexts)
    seats = longer.seats(less, long)
    assert seats <= min(longer.seats(more, long), shorter.seats(less, short))
    assert seats <= logged_concurrency(longer, less)
    assert less < longer.needed_bytes(seats + 1, long)
    assert seats == 0 or longer.needed_bytes(seats, long) <= less
