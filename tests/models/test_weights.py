import json

import pytest

from ullage.api.units import GIB
from ullage.models.catalog import catalog_facts
from ullage.models.config import facts_from_config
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


def test_derived_weights_are_within_a_percent_of_what_vllm_loaded(public_data):
    compared = 0
    for line in (public_data / "startups.jsonl").read_text().splitlines():
        row = json.loads(line)
        facts = facts_from_config(
            (public_data / row["config"] / "config.json").read_bytes(), "file"
        )
        quantised = row["quantization"] not in (None, "none")
        if row["config_is_sibling"] or quantised or facts.weights_bytes is None:
            continue
        derived_bytes = facts.weights_bytes * (2 if row["dtype"] == "float32" else 1)
        loaded_bytes = row["observed"]["weights_gib"] * row["tensor_parallel"] * GIB
        assert derived_bytes == pytest.approx(loaded_bytes, rel=0.01), row["id"]
        compared += 1
    assert compared


@pytest.mark.parametrize(
    "changes", [{"quantization_config": {"quant_method": "fp8"}}, {"model_type": "gpt_neox"}]
)
def test_quantised_weights_and_other_layouts_are_not_derived(changes):
    config = {"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64, "vocab_size": 99}
    config |= {"intermediate_size": 128, "num_attention_heads": 4}
    assert facts_from_config(json.dumps(config), "file").weights_bytes
    facts = facts_from_config(json.dumps(config | changes), "file")
    assert facts.shape
    assert (facts.weights_bytes, facts.weights_source) == (None, None)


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
