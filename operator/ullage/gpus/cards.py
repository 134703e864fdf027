"""Common GPUs, and their names as people and labels write them."""

import re
from dataclasses import dataclass
from functools import lru_cache

from ullage.api.refusal import Refusal
from ullage.api.units import GIB, MIB

# CUDA sees less than the label says. This covers the gap on every card that was observed.
_DRIVER_BYTES = 0.4 * GIB
_DRIVER_SHARE = 0.006
# The label of a MIG slice already leaves out most of the driver's part.
_SLICE_DRIVER_BYTES = 256 * MIB
# How far drivers, ECC and rounding move the label of one and the same card.
_LABEL_RANGE = (0.985, 1.1)
_FILLER_WORDS = frozenset({"nvidia", "tesla", "geforce", "generation"})


@dataclass(frozen=True)
class Card:
    product: str
    """The name that GPU feature discovery gives it."""
    name: str
    """The name that people give it."""
    label_mib: int
    compute_capability: str
    bandwidth_gb_per_second: int
    observed_gib: float | None = None
    """What CUDA reports in public logs, where one was found."""

    @property
    def memory_bytes(self) -> int:
        if self.observed_gib is None:
            return _less_driver_memory(self.label_mib * MIB)
        return int(self.observed_gib * GIB)


# Where two cards answer to one name and differ little, the commoner comes first.
CARDS = (
    Card("Tesla-T4", "T4", 15360, "7.5", 320, 14.56),
    Card("NVIDIA-L4", "L4", 23034, "8.9", 300, 22.03),
    Card("NVIDIA-A10G", "A10G", 23028, "8.6", 600, 22.06),
    Card("NVIDIA-A10", "A10", 23028, "8.6", 600),
    Card("NVIDIA-A30", "A30", 24576, "8.0", 933),
    Card("NVIDIA-A100-SXM4-40GB", "A100-40GB", 40960, "8.0", 1555, 39.49),
    Card("NVIDIA-A100-PCIE-40GB", "A100-PCIe-40GB", 40960, "8.0", 1555),
    Card("NVIDIA-A40", "A40", 46068, "8.6", 696),
    Card("NVIDIA-L40S", "L40S", 46068, "8.9", 864, 44.39),
    Card("NVIDIA-L40", "L40", 46068, "8.9", 864),
    Card("NVIDIA-A100-SXM4-80GB", "A100-80GB", 81920, "8.0", 2039, 79.15),
    Card("NVIDIA-A100-80GB-PCIe", "A100-PCIe-80GB", 81920, "8.0", 1935),
    Card("NVIDIA-H100-80GB-HBM3", "H100", 81559, "9.0", 3350, 79.18),
    Card("NVIDIA-H100-PCIe", "H100-PCIe", 81559, "9.0", 2000),
    Card("NVIDIA-H100-NVL", "H100-NVL", 95830, "9.0", 3900),
    Card("NVIDIA-H200", "H200", 143771, "9.0", 4800, 139.7),
    Card("NVIDIA-H200-NVL", "H200-NVL", 143771, "9.0", 4800),
    Card("NVIDIA-B200", "B200", 183359, "10.0", 7700),
    Card(
        "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", "RTX-PRO-6000", 97887, "12.0", 1597, 94.97
    ),
    Card("NVIDIA-RTX-A5000", "RTX-A5000", 24564, "8.6", 768),
    Card("NVIDIA-RTX-A6000", "RTX-A6000", 49140, "8.6", 768),
    Card("NVIDIA-RTX-6000-Ada-Generation", "RTX-6000-Ada", 49140, "8.9", 960),
    Card("NVIDIA-GeForce-RTX-3090", "RTX-3090", 24576, "8.6", 936),
    Card("NVIDIA-GeForce-RTX-4090", "RTX-4090", 24564, "8.9", 1008, 23.52),
    Card("NVIDIA-GeForce-RTX-5090", "RTX-5090", 32607, "12.0", 1792),
)
# Words that people add although the label lacks them.
_FURTHER_WORDS = {
    "T4": "16GB",
    "L4": "24GB",
    "A10G": "24GB",
    "L40S": "48GB",
    "H100": "SXM",
    "H200": "SXM 141GB",
}


@lru_cache(maxsize=1024)
def _words(name: str) -> frozenset[str]:
    text = re.sub(r"rtx(?=[0-9a])", "rtx ", name.lower())
    text = re.sub(r"sxm[0-9]", "sxm", text)
    text = re.sub(r"(?<![a-z0-9])([0-9]+) ?g(?:i?b|i)?(?![a-z0-9.])", r"\1gb", text)
    return frozenset(re.findall(r"[a-z0-9]+(?:\.[a-z0-9]+)?", text)) - _FILLER_WORDS


_CARD_BY_WORDS = {_words(card.product): card for card in CARDS}


def card_of(product: str) -> Card | None:
    """The whole card behind a product label, shared or not. A MIG slice has none."""
    return _CARD_BY_WORDS.get(_words(product) - {"shared"})


def names_product(name: str, product: str) -> bool:
    """Whether `name` fits a product label, word by word: L4 fits NVIDIA-L4 and not NVIDIA-L40S."""
    card = card_of(product)
    further = _words(_FURTHER_WORDS.get(card.name, "")) if card else frozenset()
    return bool(_words(name)) and _words(name) <= _words(product) | further


def find_card(name: str) -> Card:
    matches = [card for card in CARDS if names_product(name, card.product)]
    for card in matches:
        if _words(name) in (_words(card.name), _words(card.product)):
            return card
    if len({card.label_mib for card in matches}) == 1:
        return matches[0]
    if matches:
        choices = ", ".join(card.name for card in matches)
        raise Refusal("UnknownGpu", f"{name!r} could be any of {choices}. Name one of them.")
    raise Refusal(
        "UnknownGpu",
        f"Ullage does not know the GPU {name!r}. State its memory with gpu.memory, or name one of "
        f"{', '.join(card.name for card in CARDS)}.",
    )


def visible_memory_bytes(product: str, label_bytes: int) -> int:
    """What CUDA sees on a device whose label says `label_bytes`."""
    if "-MIG-" in product:
        return label_bytes - _SLICE_DRIVER_BYTES
    if card := card_of(product):
        lowest, highest = (card.label_mib * MIB * factor for factor in _LABEL_RANGE)
        if lowest <= label_bytes <= highest:
            return min(card.memory_bytes, label_bytes)
    return _less_driver_memory(label_bytes)


def _less_driver_memory(label_bytes: int) -> int:
    return int(label_bytes * (1 - _DRIVER_SHARE) - _DRIVER_BYTES)
