import pytest

from sizing.declarations import declare, node, plan
from ullage.api.refusal import Refusal
from ullage.api.units import GIB, MIB
from ullage.gpus.cards import CARDS, names_product, visible_memory_bytes
from ullage.gpus.nodes import find_pools, pool_for_product


@pytest.mark.parametrize(
    ("name", "product"),
    [
        ("L4", "NVIDIA-L4"),
        ("l40s", "NVIDIA-L40S"),
        ("h100", "NVIDIA-H100-80GB-HBM3"),
        ("H100 SXM5", "NVIDIA-H100-80GB-HBM3"),
        ("nvidia-h100-80gb", "NVIDIA-H100-80GB-HBM3"),
        ("H100_PCIE", "NVIDIA-H100-PCIe"),
        ("A100-80GB", "NVIDIA-A100-SXM4-80GB"),
        ("a100 40g", "NVIDIA-A100-SXM4-40GB"),
        ("A10", "NVIDIA-A10"),
        ("nvidia-tesla-t4", "Tesla-T4"),
        ("NVIDIA-GeForce-RTX-4090", "NVIDIA-GeForce-RTX-4090"),
        ("rtx4090", "NVIDIA-GeForce-RTX-4090"),
        ("4090", "NVIDIA-GeForce-RTX-4090"),
    ],
)
def test_a_card_is_found_as_people_write_it(name, product):
    assert pool_for_product(name).product == product


@pytest.mark.parametrize(
    ("name", "words"), [("A100", "A100-40GB.*A100-80GB"), ("Z9", "gpu.memory"), ("", "gpu.memory")]
)
def test_an_ambiguous_or_unknown_card_is_refused(name, words):
    with pytest.raises(Refusal, match=words):
        pool_for_product(name)


@pytest.mark.parametrize(
    ("name", "product"), [("L4", "NVIDIA-L40S"), ("A10", "NVIDIA-A10G"), ("NVIDIA", "NVIDIA-L4")]
)
def test_part_of_a_word_names_nothing(name, product):
    assert not names_product(name, product)


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.name)
def test_a_card_gives_the_same_plan_by_name_and_by_its_nodes_labels(card):
    pools = find_pools([node(card.product, card.label_mib, 8)], declare())
    assert plan(pools) == plan(card.name)


@pytest.mark.parametrize("card", [card for card in CARDS if card.observed_gib])
def test_the_rule_for_unknown_cards_promises_no_more_than_known_cards_gave(card):
    assert visible_memory_bytes("unknown", card.label_mib * MIB) <= card.observed_gib * GIB


def test_a_label_far_from_the_cards_usual_size_is_believed():
    assert 11 * GIB < visible_memory_bytes("NVIDIA-L4", 12 * GIB) < 12 * GIB
