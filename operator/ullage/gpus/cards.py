"""The names of GPUs, as people and labels write them."""

import re
from functools import lru_cache

from ullage.gpus.instances import PRODUCT_BY_GKE_ACCELERATOR, instance_of
from ullage.gpus.table import CARDS, Card

_FILLER_WORDS = frozenset(
    {"nvidia", "tesla", "geforce", "generation", "amd", "instinct", "oam", "vf", "hf"}
)
# These make another card: an RTX 3090 Ti is no RTX 3090.
_DISTINCT_WORDS = frozenset({"ti", "super", "laptop", "d", "sff", "3e"})
# A MIG profile, a vGPU profile or an AMD partition.
_PART = re.compile(
    r"[-_ ](?:(?:mig[-_ ])?(?P<mig>[0-9]g\.[0-9]{1,3}gb.*)|(?P<other>[0-9]{1,3}[qc]|[dtqc]px))$",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def words_of(name: str) -> frozenset[str]:
    text = re.sub(r"rtx(?=[0-9ap])", "rtx ", name.lower())
    text = re.sub(r"(?<=[0-9]{4})(?=ti|ada|super)|(?<=ti)(?=super)|(?<=pro)(?=[0-9])", " ", text)
    text = re.sub(r"sxm[0-9]", "sxm", text)
    text = re.sub(r"(?<![a-z0-9])([0-9]+) ?g(?:i?b|i)?(?![a-z0-9.])", r"\1gb", text)
    return frozenset(re.findall(r"[a-z0-9]+(?:\.[a-z0-9]+)?", text)) - _FILLER_WORDS


_CARD_BY_WORDS = {words_of(card.product): card for card in CARDS}


def card_of(product: str) -> Card | None:
    """The whole card behind a product label, shared or not. A slice of one has none."""
    return _CARD_BY_WORDS.get(words_of(product) - {"shared"})


def split_product(product: str) -> tuple[str, str]:
    """The card's name and the part of it that is meant: `MIG-1g.5gb`, `12Q`, `CPX` or nothing."""
    unshared = product.removesuffix("-SHARED")
    if not (match := _PART.search(unshared)):
        return unshared, ""
    part = f"MIG-{match['mig'].lower()}" if match["mig"] else match["other"].upper()
    return unshared[: match.start()], part


def spelled_out(name: str) -> str:
    """The product behind an instance type or a GKE accelerator. Any other name stays as it is."""
    name = name.strip()
    instance = instance_of(name)
    return instance.product if instance else PRODUCT_BY_GKE_ACCELERATOR.get(name, name)


@lru_cache(maxsize=4096)
def names_product(name: str, product: str) -> bool:
    """Whether `name` fits a product label, word by word: L4 fits NVIDIA-L4 and not NVIDIA-L40S."""
    asked, offered = words_of(spelled_out(name)), words_of(product)
    if card := card_of(split_product(product)[0]):
        offered |= words_of(f"{card.product} {card.extra_words} {card.nominal_gb}GB")
    return bool(asked) and offered & _DISTINCT_WORDS <= asked <= offered
