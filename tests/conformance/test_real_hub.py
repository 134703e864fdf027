"""Reads a small public model from the real Hugging Face hub."""

import re

import pytest

from ullage.api.refusal import Refusal
from ullage.hub.repository import read_repository
from ullage.models.catalog import catalog_facts

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_real_files_agree_with_the_catalog_to_the_byte():
    facts, listed = read_repository(MODEL), catalog_facts(MODEL)
    assert (facts.source, facts.weights_source, facts.gated) == ("hub", "files", False)
    assert (facts.shape, facts.weights_bytes) == (listed.shape, listed.weights_bytes)
    assert re.fullmatch("[0-9a-f]{40}", facts.revision)
    assert read_repository(MODEL, facts.revision) == facts


def test_a_missing_revision_is_told_from_a_missing_model():
    with pytest.raises(Refusal) as raised:
        read_repository(MODEL, "no-such-branch")
    assert raised.value.reason == "RevisionNotFound"
