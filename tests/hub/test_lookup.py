import pytest

from hub_standin.server import commit_of
from ullage.api.refusal import Refusal
from ullage.hub.lookup import lookup_model


def test_a_folder_a_file_and_an_id_each_name_their_source(hub, folder_8b):
    references = {
        str(folder_8b): "folder",
        str(folder_8b / "config.json"): "file",
        "standin/sharded-8b": "hub",
        "Qwen/Qwen3-8B": "catalog",
        "https://huggingface.co/Qwen/Qwen3-8B": "catalog",
    }
    assert {reference: lookup_model(reference).source for reference in references} == references


def test_a_revision_of_a_catalog_model_is_read_from_the_hub(hub):
    hub.repositories["Qwen/Qwen3-8B"] = hub.repositories["standin/sharded-8b"]
    assert lookup_model("Qwen/Qwen3-8B", "v1.0").revision == commit_of("Qwen/Qwen3-8B", "v1.0")
    with pytest.raises(Refusal, match="no revision v9"):
        lookup_model("Qwen/Qwen3-8B", "v9")


def test_without_the_hub_a_revision_falls_back_to_the_catalog_and_says_so():
    facts = lookup_model("Qwen/Qwen3-8B", "v1.0")
    assert (facts.source, facts.revision) == ("catalog", None)
    assert "v1.0 could not be read (HubUnreachable)" in facts.assumptions[0]


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("Llama-2-13B", "Did you mean meta-llama/Llama-2-13b-hf"),
        ("Qwen/Qwne3-32B", "Did you mean Qwen/Qwen3-32B"),
        ("./absent", "no file or folder ./absent"),
        ("absent/config.json", "no file or folder"),
        ("", "not a model id"),
    ],
)
def test_an_unknown_reference_gets_a_hint(hub, reference, words):
    with pytest.raises(Refusal) as raised:
        lookup_model(reference)
    assert raised.value.reason == "ModelNotFound"
    assert words in raised.value.message


def test_a_folder_takes_no_revision(folder_8b):
    with pytest.raises(Refusal, match="has no revisions"):
        lookup_model(str(folder_8b), "main")
