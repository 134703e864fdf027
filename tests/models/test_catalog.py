from pathlib import Path

import pytest

from ullage.api.units import KIB
from ullage.models.catalog import CONFIG_BY_ID, ENTRIES, catalog_facts, similar_ids
from ullage.models.config import facts_from_config


@pytest.mark.parametrize(
    ("model_id", "kv_kib_a_token", "gated"),
    [
        ("meta-llama/Llama-2-13b-chat-hf", 800, True),
        ("meta-llama/Llama-3.1-8B-Instruct", 128, True),
        ("meta-llama/Meta-Llama-3.1-8B", 128, True),
        ("meta-llama/Llama-3.3-70B-Instruct", 320, True),
        ("qwen/qwen3-8b", 144, False),
        ("Qwen/Qwen3-32B", 256, False),
        ("Qwen/Qwen3-235B-A22B", 188, False),
    ],
)
def test_popular_models_have_their_known_cache_size(model_id, kv_kib_a_token, gated):
    facts = catalog_facts(model_id)
    shape = facts.shape
    assert 2 * shape.layers * shape.kv_heads * shape.head_size * 2 == kv_kib_a_token * KIB
    assert (facts.source, facts.gated) == ("catalog", gated)


@pytest.mark.parametrize("model_id", ["Qwen/Qwen3-8B-FP8", "someone/Qwen3-8B", "Qwen3-8B", ""])
def test_a_lookalike_is_not_taken_for_a_catalog_model(model_id):
    assert catalog_facts(model_id) is None


def test_every_entry_is_complete_and_documented():
    page = (Path(__file__).parents[2] / "docs/reference/models.md").read_text()
    for model_id in CONFIG_BY_ID:
        facts = catalog_facts(model_id)
        assert facts.weights_bytes, model_id
        assert facts.assumptions == [], model_id
    assert [first for first, *_ in ENTRIES if first.split("/")[1] not in page] == []


@pytest.mark.parametrize(
    ("text", "best"),
    [
        ("Llama-2-13B", ["meta-llama/Llama-2-13b-hf"]),
        ("llama 3.3 70b", ["meta-llama/Llama-3.3-70B-Instruct"]),
        ("Qwen/Qwne3-32B", ["Qwen/Qwen3-32B"]),
        ("Meta-Llama-3.1-8B", ["meta-llama/Llama-3.1-8B"]),
        ("gpt2", []),
        ("", []),
    ],
)
def test_a_near_miss_suggests_the_id(text, best):
    assert similar_ids(text)[:1] == best


def test_the_catalog_agrees_with_the_public_configs(public_data):
    compared = 0
    for path in public_data.glob("models/*/*/config.json"):
        if listed := catalog_facts("/".join(path.parts[-3:-1])):
            read = facts_from_config(path.read_bytes(), "file")
            # One public config was saved without its vision encoder.
            lacks_encoder = listed.shape.encoder and "vision_config" not in path.read_text()
            skipped = {"encoder", "weights"} if lacks_encoder else None
            assert listed.shape.model_dump(exclude=skipped) == read.shape.model_dump(
                exclude=skipped
            ), path
            assert skipped or listed.weights_bytes == read.weights_bytes, path
            compared += 1
    assert compared
