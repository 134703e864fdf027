import pytest

from models.small_configs import CONFIGS
from sizing.geometries import shape_of

FULL, SLIDING = "full_attention", "sliding_attention"
GEMMA4_OWN = {"05": {"head_dim": 128}, "11": {"head_dim": 128}}
SPARSE = {"sparse_index_dim": 128, "sparse_attention_freq": [0, 0] + [1] * 6}


def described(config):
    """Kind, layers, KV heads, elements of a head, and window."""
    return [tuple(each.model_dump().values()) for each in shape_of(config).attention_layers]


@pytest.mark.parametrize(
    ("family", "changes", "expected"),
    [
        ("mqa", {}, [("full", 8, 1, 512, None)]),
        ("gqa", {"v_head_dim": 64}, [("full", 8, 2, 192, None)]),
        ("mistral", {}, [("sliding", 8, 2, 128, 4096)]),
        ("mistral", {"sliding_window": None}, [("full", 8, 2, 128, None)]),
        ("gemma2", {}, [("sliding", 4, 2, 512, 4096), ("full", 3, 2, 512, None)]),
        ("gemma3", {}, [("sliding", 12, 2, 512, 1024), ("full", 2, 2, 512, None)]),
        ("gemma3n", {}, [("sliding", 12, 2, 512, 512), ("full", 3, 2, 512, None)]),
        ("gemma4", {}, [("sliding", 10, 4, 512, 512), ("full", 2, 1, 1024, None)]),
        (
            "gemma4",
            {"per_layer_config": GEMMA4_OWN},
            [("sliding", 10, 4, 512, 512), ("full", 2, 4, 256, None)],
        ),
        (
            "exaone4",
            {"sliding_window_pattern": "LG"},
            [("sliding", 4, 2, 128, 4096), ("full", 4, 2, 128, None)],
        ),
        (
            "gpt-oss",
            {"layer_types": [FULL] * 5 + [SLIDING] * 3},
            [("full", 5, 4, 128, None), ("sliding", 3, 4, 128, 128)],
        ),
        ("llama4", {}, [("chunked", 6, 2, 256, 2048), ("full", 2, 2, 256, None)]),
        ("llama4", {"no_rope_layers": [0] * 8}, [("full", 8, 2, 256, None)]),
        ("deepseek-v3", {}, [("latent", 8, 1, 576, None)]),
        (
            "deepseek-v3.2",
            {"index_topk_pattern": "FSSSFSSS"},
            [("latent", 8, 1, 576, None), ("indexer", 2, 1, 128, None)],
        ),
        (
            "gqa",
            {"model_type": "minimax_m3_vl", "sparse_attention_config": SPARSE},
            [("full", 8, 2, 256, None), ("blockIndexer", 6, 1, 128, None)],
        ),
    ],
)
def test_attention_layers_are_counted_by_kind(family, changes, expected):
    assert described(CONFIGS[family] | changes) == expected


@pytest.mark.parametrize(
    ("family", "kind", "state_layers", "attention_layers"),
    [
        ("qwen3-next", "deltaNet", 6, 2),
        ("nemotron-h", "mamba2", 5, 2),
        ("granite4", "mamba2", 6, 2),
        ("falcon-h1", "mamba2", 8, 8),
        ("jamba", "mamba1", 14, 2),
        ("lfm2", "convolution", 5, 3),
        ("kimi-linear", "kda", 6, 2),
        ("mamba", "mamba1", 8, 0),
    ],
)
def test_a_hybrid_has_state_layers(family, kind, state_layers, attention_layers):
    shape = shape_of(CONFIGS[family])
    assert (shape.state_layers.kind, shape.state_layers.count) == (kind, state_layers)
    assert sum(each.count for each in shape.attention_layers) == attention_layers


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: {"text_config": inner},
        lambda inner: {"llm_config": inner},
        lambda inner: {"thinker_config": {"text_config": inner}},
    ],
)
def test_a_wrapper_is_looked_through_and_a_null_window_stays_off(wrap):
    inner = CONFIGS["mistral"] | {"sliding_window": None}
    assert described({"model_type": "wrapper", **wrap(inner)}) == described(inner)


def test_a_wrapper_may_leave_out_the_default_dimensions():
    shape = shape_of({"model_type": "llava", "text_config": {"model_type": "llama"}})
    assert (shape.layers, shape.kv_heads, shape.head_size) == (32, 32, 128)
