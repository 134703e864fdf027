"""The budget's named items."""

import pytest

from sizing.declarations import LLAMA_70B, plan
from ullage.api.facts import ModelFacts
from ullage.api.units import GIB
from ullage.sizing import items
from ullage.sizing.items import Item


def sizes(result, part):
    return {item.name: item.bytes for item in result.budget.items if item.part == part}


def add_item(monkeypatch, item):
    listed = items._model_items
    monkeypatch.setattr(items, "_model_items", lambda run: [*listed(run), item])


@pytest.mark.parametrize(
    ("name", "part", "with_it", "without"),
    [
        ("vision encoder", "weights", {"model.id": "google/gemma-3-27b-it"}, {}),
        ("rotary tables", "weights", {}, {"model.weightsSize": "15Gi"}),
        ("CUDA graphs", "runtime", {}, {"engine.enforceEager": True}),
        ("communication buffers", "runtime", {"model.id": LLAMA_70B}, {}),
        ("expert and indexer workspace", "runtime", {"model.id": "Qwen/Qwen3-30B-A3B"}, {}),
    ],
)
def test_an_item_is_listed_under_its_part_when_it_takes_memory(name, part, with_it, without):
    assert sizes(plan("H100", with_it), part)[name] > 0
    assert name not in sizes(plan("H100", without), part)


def test_offloading_takes_from_the_model_weights_alone():
    fields = {"model.id": "google/gemma-3-27b-it"}
    before = sizes(plan("H100", fields), "weights")
    after = sizes(plan("H100", fields | {"engine.cpuOffload": "4Gi"}), "weights")
    assert after == before | {"model weights": before["model weights"] - 4 * GIB}


def test_a_model_that_cannot_be_sized_still_has_items_that_fill_the_gpu():
    facts = ModelFacts(source="file", unsupported="it is novel", weights_bytes=GIB)
    result = plan("L4", {"engine.allowUnverifiedPlan": True}, facts)
    assert sizes(result, "weights") == {"model weights": GIB}
    assert sum(item.bytes for item in result.budget.items) == result.gpu.memory_bytes


def test_a_new_item_reaches_the_parts_the_seats_the_flags_the_verdict_and_the_levers(monkeypatch):
    fields = {"gpu.count": 1, "capacity.concurrentRequests": 4}
    before = plan("L4", fields)
    add_item(monkeypatch, Item("drafter", "weights", 2 * GIB))
    after = plan("L4", fields)
    assert sizes(after, "weights")["drafter"] == 2 * GIB
    assert after.budget.weights_bytes == before.budget.weights_bytes + 2 * GIB
    assert after.seats.full_context < before.seats.full_context
    assert after.max_num_seqs < before.max_num_seqs
    assert (before.fits, after.fits) == (True, False)
    (lever,) = (each for each in after.levers if each.name == "context")
    assert plan("L4", fields | {lever.field: int(lever.value)}).fits
    assert not plan("L4", fields | {lever.field: int(lever.value) + 16}).fits


def test_an_item_that_vllm_does_not_count_lowers_the_utilization(monkeypatch):
    before = plan("H100")
    add_item(monkeypatch, Item("media", "runtime", 2 * GIB, inside=False))
    after = plan("H100")
    assert after.gpu_memory_utilization < before.gpu_memory_utilization
    assert after.budget.reserve_bytes >= after.gpu.memory_bytes / 10


@pytest.mark.parametrize("part", ["weights", "runtime"])
def test_an_items_uncertainty_lowers_only_the_low_bound(part, monkeypatch):
    fields = {"engine.overrides.maxNumSeqs": 8}
    before = plan("H100", fields)
    add_item(monkeypatch, Item("drafter", part, 0, uncertainty_bytes=2 * GIB))
    after = plan("H100", fields)
    assert after.budget == before.budget
    assert GIB < before.kv_cache_low_bytes - after.kv_cache_low_bytes <= 2 * GIB
