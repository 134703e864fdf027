import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.small_configs import CONFIGS
from ullage.api.facts import FactsReport
from ullage.api.refusal import Refusal
from ullage.models.config import facts_from_config

LLAMA = {
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


def facts_of(**changes):
    return facts_from_config(json.dumps(LLAMA | changes), "file")


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_text_reads_the_same_however_it_was_saved(encoding, mark):
    assert facts_from_config((mark + json.dumps(LLAMA)).encode(encoding), "file") == facts_of()


@pytest.mark.parametrize(
    ("changes", "field", "expected"),
    [
        ({}, "head_size", 128),
        ({"head_dim": 64}, "head_size", 64),
        ({"head_dim": 0}, "head_size", 128),
        ({"model_type": "gemma"}, "head_size", 256),
        ({"model_type": "gemma"}, "tied_embeddings", True),
        ({"num_key_value_heads": None}, "kv_heads", 32),
        ({"num_key_value_heads": None, "multi_query_group_num": 2}, "kv_heads", 2),
        ({"model_type": "falcon"}, "kv_heads", 1),
        ({"model_type": "falcon", "new_decoder_architecture": True}, "kv_heads", 8),
        ({"num_hidden_layers": 32.0}, "layers", 32),
        ({"torch_dtype": "torch.float16"}, "dtype", "float16"),
        ({"dtype": "float32"}, "dtype", "float32"),
        ({"num_local_experts": 8, "num_experts_per_tok": 2}, "intermediate_size", 2 * 14336),
        (
            {"num_experts": 64, "num_experts_per_tok": 4, "moe_intermediate_size": 512},
            "intermediate_size",
            2048,
        ),
        ({"quantization_config": {"quant_method": "AWQ"}}, "quantization", "awq"),
        ({"quantization_config": {"load_in_4bit": True}}, "quantization", "bitsandbytes"),
        ({"quantization_config": {"quant_algo": "NVFP4"}}, "quantization", "modelopt"),
        ({"quantization": {"bits": 4}}, "quantization", "unknown"),
        ({"sliding_window": 4096, "use_sliding_window": False}, "layers", 32),
        ({"sliding_window": 8192}, "layers", 32),
        ({"layer_types": ["full_attention"] * 32, "vision_config": None}, "layers", 32),
    ],
)
def test_a_setting_is_normalised_with_nothing_assumed(changes, field, expected):
    facts = facts_of(**changes)
    assert getattr(facts.shape, field) == expected
    assert facts.assumptions == []


def test_a_text_config_is_read_with_the_dtype_of_its_wrapper():
    inner = LLAMA | {"torch_dtype": None}
    wrapper = {"model_type": "wrapper", "torch_dtype": "float16", "text_config": inner}
    assert facts_from_config(json.dumps(wrapper), "file") == facts_of(torch_dtype="float16")


def test_gpt2_spelling_is_understood():
    config = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12}
    config |= {"n_positions": 1024, "vocab_size": 50257}
    shape = facts_from_config(json.dumps(config), "file").shape
    assert (shape.layers, shape.kv_heads, shape.head_size) == (12, 12, 64)
    assert (shape.intermediate_size, shape.max_context_tokens) == (3072, 1024)


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}


@pytest.mark.parametrize(
    ("changes", "tokens", "older_tokens"),
    [
        ({"seq_length": 4096}, 4096, None),
        ({"seq_length": 4096, "model_max_length": 131072}, 131072, None),
        ({"rope_scaling": {"type": "linear", "factor": 4}}, 32768, None),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.5}}, 20480, None),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8.0}}, 8192, None),
        ({"rope_scaling": {"type": "longrope", "factor": 32.0}}, 8192, None),
        ({"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}, 8192, None),
        ({"rope_scaling": YARN}, 8192, 16384),
        ({"rope_parameters": YARN}, 8192, 16384),
        ({"rope_parameters": {"full_attention": YARN, "sliding_attention": {}}}, 8192, 16384),
        (
            {"model_type": "gemma3_text", "rope_scaling": {"type": "linear", "factor": 8}},
            8192,
            None,
        ),
    ],
)
def test_the_longest_context_follows_vllm(changes, tokens, older_tokens):
    shape = facts_of(**changes).shape
    assert (shape.max_context_tokens, shape.yarn_context_tokens) == (tokens, older_tokens)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"torch_dtype": None}, "no dtype"),
        ({"max_position_embeddings": None}, "2,048"),
        ({"model_type": "novel"}, "does not know the model type novel"),
        ({"model_type": "qwen2", "num_key_value_heads": None}, "num_key_value_heads"),
        ({"model_type": "qwen2", "sliding_window": 4096, "use_sliding_window": True}, "as full"),
        ({"vision_config": {"depth": 27}}, "encoder"),
        (
            {"quantization_config": {"quant_method": "modelopt", "kv_cache_scheme": "NVFP4"}},
            "cache",
        ),
    ],
)
def test_what_is_assumed_is_recorded(changes, words):
    facts = facts_of(**changes)
    [assumption] = facts.assumptions
    assert words in assumption
    assert facts.shape


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"kv_lora_rank": 512}, "MLA"),
        ({"model_type": "novel", "sliding_window": 4096}, "sliding-window"),
        ({"compress_ratios": [4, 128]}, "compressed latent"),
        ({"index_topk": 2048}, "indexer"),
        ({"sparse_attention_config": {"sparse_index_dim": 128}}, "block-sparse"),
        ({"model_type": "mistral", "sliding_window": [None, 4096]}, "sliding-window"),
        ({"layer_types": ["full_attention", "retention"] * 16}, '"retention"'),
        ({"layer_types": ["full_attention", "linear_attention"] * 16}, "linear-attention"),
        ({"layer_types": ["mlp"] * 32}, "no layer that keeps a cache"),
        ({"text_config": {"attention_chunk_size": 8192}}, "chunked"),
        ({"mamba_d_state": 16}, "Mamba"),
        ({"attn_type_list": [0, 1]}, "linear-attention"),
        ({"is_encoder_decoder": True}, "encoder-decoder"),
        ({"model_type": "xlm-roberta"}, "encoder-only"),
        ({"block_configs": [{}]}, "layer to layer"),
        ({"model_type": "novel", "hidden_size": None}, "without hidden_size"),
    ],
)
def test_another_kind_of_cache_is_named_and_not_sized(changes, words):
    facts = facts_of(**changes)
    assert words in facts.unsupported
    assert (facts.shape, facts.weights_bytes) == (None, None)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (b"", "is empty"),
        (b'{"model_type": "llama",\n}', "line 2, column 1"),
        (b"[]", "a list"),
        (b"<!doctype html>", "web page"),
        (b"\x89PNG\r\n\x1a\n", "not UTF-8"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        ({"model_type": None}, "no model_type"),
        ({"model_type": "a\x1b[2J"}, r'"a\u001b[2J"'),
        ({"hidden_size": None}, "no hidden_size"),
        ({"num_hidden_layers": 0}, "num_hidden_layers to 0"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_hidden_layers": "32"}, 'num_hidden_layers to "32"'),
        ({"num_hidden_layers": True}, "num_hidden_layers to true"),
        ({"num_hidden_layers": 1.5}, "whole number"),
        ({"vocab_size": float("nan")}, "vocab_size to NaN"),
        ({"num_key_value_heads": 5}, "5 KV heads"),
        ({"hidden_size": 4097}, "no head_dim"),
        ({"hidden_size": 2**21, "intermediate_size": 2**21}, "parameters"),
        ({"torch_dtype": "int7"}, "int7"),
        ({"tie_word_embeddings": "yes"}, "true or false"),
        ({"rope_scaling": {"type": "linear", "factor": -1}}, "factor"),
        ({"text_config": 3}, "text_config"),
        ({"layer_types": ["full_attention"] * 2}, "2 of its 32 layers"),
        ({"num_kv_shared_layers": 32}, "32 share"),
        ({"num_experts": 2, "num_experts_per_tok": 4}, "4 of only 2"),
    ],
)
def test_a_broken_config_is_refused_with_its_cause(config, words):
    with pytest.raises(Refusal) as raised:
        facts_from_config(
            json.dumps(LLAMA | config) if isinstance(config, dict) else config, "file"
        )
    assert raised.value.reason == "InvalidModelConfig"
    assert words in raised.value.message


MORE_KEYS = """dtype head_dim layer_types mlp_only_layers model_max_length multi_query num_experts
    num_experts_per_tok quantization quantization_config rope_scaling sliding_window text_config
    tie_word_embeddings use_sliding_window attn_type_list factor type quant_method
    per_layer_config index_topk_pattern no_rope_layers sliding_window_pattern kv_cache_scheme"""
keys = st.sampled_from(sorted({*LLAMA, *MORE_KEYS.split()}.union(*CONFIGS.values())))
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.sampled_from(["yarn", "mistral", "é" * 5000, "a" * 5000, 10**400]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=600, deadline=None, database=None)
@given(st.sampled_from([LLAMA, *CONFIGS.values()]), st.dictionaries(keys, values, max_size=3))
def test_any_config_gives_short_facts_or_a_short_refusal(config, changes):
    try:
        report = FactsReport(facts=facts_from_config(json.dumps(config | changes), "file"))
    except Refusal as refusal:
        report = FactsReport(reason=refusal.reason, message=refusal.message)
    assert len(json.dumps(report.to_json())) < 3000


def test_every_public_config_is_sized_in_a_short_report(public_data):
    paths = sorted(public_data.glob("models/*/*/config.json"))
    assert paths
    for path in paths:
        facts = facts_from_config(path.read_bytes(), "file")
        assert facts.shape, (path, facts.unsupported)
        assert len(json.dumps(FactsReport(facts=facts).to_json())) < 3000, path
