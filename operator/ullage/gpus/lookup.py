"""From a name that a user typed to the device that it means."""

from difflib import get_close_matches
from functools import lru_cache

from ullage.api.conditions import Reason
from ullage.api.refusal import Refusal
from ullage.gpus.cards import names_product, spelled_out, split_product, words_of
from ullage.gpus.devices import Device, describe_device, has_part
from ullage.gpus.instances import INSTANCES
from ullage.gpus.table import CARDS, Card

_MOST_CHOICES = 8
_LEAST_SIMILARITY = 0.6


class UnknownCard(Refusal):
    """A name that matches no card, as opposed to one that matches several."""


def find_devices(name: str) -> list[Device]:
    """The likeliest device, then its variants in other form factors. Empty for an unknown name."""
    base, part = split_product(spelled_out(name))
    named = [card for card in CARDS if names_product(base, card.product)]
    cards = [card for card in named if has_part(card, part)]
    if named and not cards:
        raise Refusal(
            Reason.UNKNOWN_GPU,
            f"{named[0].name} cannot be divided as {part}. Check the profile's name: an H100 has "
            "MIG-1g.10gb and MIG-3g.40gb, for example.",
        )
    if not cards:
        return []
    suffix = f"-{part}" if part else ""
    exact = [card for card in cards if words_of(base) in map(words_of, (card.name, card.product))]
    first = (exact or cards)[0]
    variants = [card for card in cards if _kind(card) == _kind(first)]
    if not exact and len(variants) < len(cards):
        choices = ", ".join(card.name + suffix for card in cards[:_MOST_CHOICES])
        others = " and more" if cards[_MOST_CHOICES:] else ""
        message = f"{name!r} could be any of {choices}{others}. Name one of them."
        raise Refusal(Reason.UNKNOWN_GPU, message)
    variants.sort(key=lambda card: card != first)
    return [describe_device(card.product + suffix) for card in variants]


def unknown_gpu(name: str) -> Refusal:
    guesses = _similar_names(name)
    hint = f"Did you mean {' or '.join(guesses)}? If not, state" if guesses else "State"
    return UnknownCard(
        Reason.UNKNOWN_GPU,
        f"Ullage does not know the GPU {name!r}. {hint} its memory with gpu.memory, or name a "
        "card such as L4, A100-80GB or H100, or an instance type such as g5.xlarge.",
    )


def _kind(card: Card) -> tuple[int, str | None]:
    return card.label_mib, card.compute_capability


def _normalized(name: str) -> str:
    return "".join(sorted(words_of(name), key=name.lower().find))


@lru_cache(maxsize=64)
def _similar_names(name: str) -> tuple[str, ...]:
    by_spelling = {_normalized(instance.name): instance.name for instance in INSTANCES}
    for card in reversed(CARDS):
        for spelling in (card.product, card.name.removeprefix("RTX-"), card.name):
            by_spelling[_normalized(spelling)] = card.name
    close = get_close_matches(_normalized(name), by_spelling, 3, _LEAST_SIMILARITY)
    return tuple(dict.fromkeys(by_spelling[spelling] for spelling in close))
