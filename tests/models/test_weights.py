import json

import pytest

from ullage.models.catalog import catalog_facts
from ullage.models.config import facts_from_config
from ullage.models.tensors import loaded_bytes, parse_header
from ullage.models.weights import WeightSet, choose_weight_set, missing_shards

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
INDEX = "model.safetensors.index.json"


@pytest.mark.parametrize(
    ("model_id", "published_billions"),
    [
        ("meta-llama/Llama-2-13b-hf", 13.0),
        ("meta-llama/Llama-3.1-8B", 8.03),
        ("meta-llama/Llama-3.2-1B", 1.24),
        ("meta-llama/Llama-3.3-70B-Instruct", 70.6),
        ("Qwen/Qwen2.5-7B", 7.61),
        ("Qwen/Qwen3-32B", 32.8),
        ("Qwen/Qwen3-235B-A22B", 235),
        ("mistralai/Mixtral-8x7B-v0.1", 46.7),
        ("google/gemma-7b", 8.54),
    ],
)
def test_derived_weights_match_the_published_parameter_count(model_id, published_billions):
    facts = catalog_facts(model_id)
    assert facts.weights_source == "config"
    assert facts.weights_bytes == pytest.approx(published_billions * 2e9, rel=0.005)


SMALL = {"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 256, "vocab_size": 1024}
SMALL |= {"intermediate_size": 512, "num_attention_heads": 4}
MOE = SMALL | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
ATTENTION, MLP, TABLE = 2 * 4 * 256 * 256, 2 * 3 * 256 * 512, 1024 * 256
LINEAR = ATTENTION + MLP
BLOCK_FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
W4 = {"num_bits": 4, "type": "int", "group_size": 128}
W8 = {"num_bits": 8, "type": "float", "strategy": "channel"}


def facts_of(config, quantization=None):
    return facts_from_config(json.dumps(config | {"quantization_config": quantization}), "file")


def compressed(weights, ignore=("lm_head",), targets=("Linear",)):
    groups = {"group_0": {"weights": weights, "targets": targets}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ignore}


def saved_bits(config, quantization):
    return 8 * (facts_of(config).weights_bytes - facts_of(config, quantization).weights_bytes)


@pytest.mark.parametrize(
    ("quantization", "number_format", "bits"),
    [
        ({"quant_method": "fp8"}, "fp8", 8 + 14 * 32 / LINEAR),
        (BLOCK_FP8, "fp8", 8 + 32 / 128**2),
        (compressed(W8), "fp8", 8 + 32 * 2 * (5 * 256 + 2 * 512) / LINEAR),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, "int4", 4 + 20 / 128),
        (GPTQ | {"bits": 8, "group_size": 32}, "int8", 8 + 24 / 32),
        (GPTQ | {"group_size": -1}, "int4", 4 + 20 * 2 * (5 * 256 + 2 * 512) / LINEAR),
        (compressed(W4), "int4", 4 + 16 / 128),
        (compressed(W4 | {"symmetric": False}), "int4", 4 + 20 / 128),
        (compressed({"num_bits": 4, "type": "float", "group_size": 16}), "nvfp4", 4.5),
        (compressed({"num_bits": 4, "type": "float", "group_size": 32}), "mxfp4", 4.25),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "nvfp4", 4.5),
        ({"quantization": {"quant_algo": "MXFP8"}}, "mxfp8", 8.25),
    ],
)
def test_each_format_takes_its_bits_and_scales(quantization, number_format, bits):
    assert 16 - saved_bits(SMALL, quantization) / LINEAR == pytest.approx(bits)
    assert facts_of(SMALL, quantization).shape.weights.number_format == number_format


def mixed(*names):
    layers = {name: {"quant_algo": "NVFP4"} for name in names}
    return {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}


@pytest.mark.parametrize(
    ("config", "quantization", "parameters", "bits"),
    [
        (SMALL, compressed(W4, ["lm_head", "re:.*self_attn.*"]), MLP, 4.125),
        (SMALL, compressed(W4, targets=["re:.*mlp\\..*_proj$"]), MLP, 4.125),
        (SMALL, compressed(W4, ["language_model.model.layers.1"]), LINEAR / 2, 4.125),
        (SMALL, compressed(W4, ["model.layers.*.mlp"]), ATTENTION, 4.125),
        (SMALL, compressed(W4, ["visual.blocks.0.mlp.up_proj", "gate"]), LINEAR, 4.125),
        (SMALL, compressed(W4, ["model.layers.*.ml"]), LINEAR, 4.125),
        (SMALL, GPTQ | {"lm_head": True}, LINEAR + TABLE, 4 + 20 / 128),
        (SMALL, GPTQ | {"dynamic": {"-:.*attn.*": {}}}, MLP, 4 + 20 / 128),
        (MOE, {"quant_method": "mxfp4"}, 4 * MLP, 4.25),
        (MOE, mixed("model.layers.0.block_sparse_moe.experts.0.w2"), 4 * MLP / 6, 4.5),
    ],
)
def test_only_the_modules_that_a_config_means_are_quantised(config, quantization, parameters, bits):
    assert saved_bits(config, quantization) == pytest.approx(parameters * (16 - bits))


@pytest.mark.parametrize(
    "changes",
    [
        {"model_type": "novel"},
        {"vision_config": {"hidden_size": 64}},
        {"quantization_config": {"quant_method": "bitsandbytes"}},
        {"quantization_config": {"quant_method": "awq"}},
        {"quantization_config": {"quant_method": "modelopt", "quant_algo": "FP3"}},
        {"quantization_config": BLOCK_FP8 | {"weight_block_size": [0, "x"]}},
        {"quantization_config": GPTQ | {"dynamic": {"+:.*attn.*": {"bits": 8}}}},
        {"quantization_config": compressed(W4, ["re:(.*)*x"])},
        {"quantization_config": compressed(W4, ["re:["])},
        {"quantization_config": compressed(W4, [7])},
    ],
)
def test_what_cannot_be_counted_is_not_guessed(changes):
    facts = facts_from_config(json.dumps(SMALL | changes), "file")
    assert facts.shape
    assert (facts.weights_bytes, facts.weights_source) == (None, None)


@pytest.mark.parametrize(
    ("changes", "expert_layers", "shared_width"),
    [
        ({}, 2, 0),
        ({"first_k_dense_replace": 1, "n_shared_experts": 2}, 1, 1024),
        ({"mlp_only_layers": [0], "shared_expert_intermediate_size": 64}, 1, 64),
        ({"moe_layer_freq": [0, 1]}, 1, 0),
        ({"model_type": "llama4_text", "interleave_moe_layer_step": 2}, 1, 512),
    ],
)
def test_experts_are_found_however_a_family_spells_them(changes, expert_layers, shared_width):
    experts = facts_of(MOE | changes).shape.experts
    assert (experts.layers, experts.shared_width) == (expert_layers, shared_width)


def test_an_encoder_adds_its_weights_and_its_largest_item():
    encoder = {"image_size": 896, "patch_size": 14, "num_hidden_layers": 2}
    facts = facts_of({"model_type": "gemma3", "text_config": SMALL, "vision_config": encoder})
    encoder = facts.shape.encoder
    assert (encoder.item_patches, encoder.item_tokens) == (64 * 64, 256)
    assert facts.weights_bytes - facts_of(SMALL).weights_bytes == 2 * encoder.parameters


def test_every_public_config_is_weighed_and_fits_a_termination_message(public_data):
    paths = sorted(public_data.glob("models/*/*/config.json"))
    assert paths
    for path in paths:
        facts = facts_from_config(path.read_bytes(), "file")
        assert facts.weights_bytes or facts.unsupported, path
        assert len(json.dumps(facts.to_json())) < 3000, path


@pytest.mark.parametrize(
    ("name", "is_loaded"),
    [
        ("model.layers.1.mlp.up_proj.weight", True),
        ("model.layers.2.mlp.up_proj.weight", False),
        ("mtp.layers.0.mlp.up_proj.weight", False),
        ("vision_model.model.layers.30.mlp.fc1.weight", True),
    ],
)
def test_draft_layers_in_the_files_are_not_loaded(name, is_loaded):
    header = json.dumps({name: {"dtype": "BF16", "data_offsets": [0, 64]}}).encode()
    shard = parse_header(len(header).to_bytes(8, "little") + header, layers=2)
    assert (shard.data_bytes, loaded_bytes([shard], None)) == (64, 64 * is_loaded)


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        ([*SHARDS, INDEX, "pytorch_model.bin"], WeightSet(SHARDS, INDEX)),
        (
            [*SHARDS, INDEX, "consolidated.safetensors"],
            WeightSet(["consolidated.safetensors"], None),
        ),
        ([*SHARDS, "original/consolidated.safetensors"], WeightSet(SHARDS, None)),
        ([*SHARDS, "._model-00001-of-00002.safetensors"], WeightSet(SHARDS, None)),
        (["pytorch_model.bin", "training_args.bin"], WeightSet(["pytorch_model.bin"], None)),
        (["model.pt", "optimizer.pt"], WeightSet(["model.pt"], None)),
        (["model.gguf", "onnx/model.bin", "training_args.bin"], None),
    ],
)
def test_one_set_of_weights_is_chosen_as_vllm_chooses(listing, expected):
    assert choose_weight_set(listing) == expected


@pytest.mark.parametrize(
    ("files", "missing"),
    [
        (SHARDS, []),
        (SHARDS[1:], SHARDS[:1]),
        (["model.safetensors"], []),
        (["model-0-of-2.bin", "model-1-of-2.bin"], []),
        (["model-0-of-2.bin", "model-1-of-2.bin", "model-2-of-2.bin"], []),
        (["m-1-of-10.bin", "m-10-of-10.bin"], [f"m-{n}-of-10.bin" for n in range(2, 10)]),
    ],
)
def test_gaps_in_numbered_shards_are_found(files, missing):
    assert missing_shards(files) == missing
