"""How fast each card multiplies. Only simulations use it; no plan depends on it."""

from ullage.gpus.table import CARDS, Card

FLOPS_BY_NAME = {card.name: card.teraflops * 1e12 for card in CARDS}


def has_fast_links(card: Card) -> bool:
    """Whether such cards usually talk over NVLink or Infinity Fabric, and not over PCIe."""
    return "SXM" in card.product + card.extra_words or card.name.startswith(("GB200", "MI3"))
