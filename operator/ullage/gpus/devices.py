"""A GPU resource of a node, and what a pod finds behind one unit of it: a card, or a part."""

import re
from dataclasses import dataclass, replace
from typing import Self

from ullage.api.units import GIB, MIB
from ullage.gpus.cards import card_of, split_product, words_of
from ullage.gpus.labels import HostMemory, Term
from ullage.gpus.table import Card, less_driver_memory

AMD_PARTITIONS = {"SPX": 1, "DPX": 2, "TPX": 3, "QPX": 4, "CPX": 8}
# Switching ECC off raises a label by a fifteenth.
_HIGHEST_USUAL_LABEL = 1.1
# The label of a MIG slice already leaves out most of the driver's part.
_SLICE_DRIVER_BYTES = 256 * MIB
# The lowest label of a MIG profile, by the gigabytes in its name. Others get a share of those.
_SLICE_LABEL_MIB = {5: 4864, 10: 9728, 20: 19968, 40: 40192, 80: 80384}
_SLICE_LABEL_SHARE = 0.88
# MIG hands out memory, and the paths to it, in eighths. By the card's compute slices:
_SLICES_AND_EIGHTHS = {
    7: ((1, 1), (1, 2), (2, 2), (3, 4), (4, 4), (7, 8)),
    4: ((1, 2), (2, 4), (4, 8)),
}
# The hypervisor keeps part of a vGPU's frame buffer, though CUDA counts it in the total.
_VIRTUAL_GPU_SHARE = 0.9
_UNIFIED_WORDS = frozenset({"gb10", "orin", "thor", "tegra"})
_SYSTEM_SHARE = 1 / 8
_LEAST_SYSTEM_BYTES = 3 * GIB


@dataclass(frozen=True)
class Device:
    """A whole card, MIG slice, vGPU or AMD partition, and its memory if that is known."""

    product: str
    card: Card | None
    """The card that it is, or is part of."""
    usable_bytes: int | None = None
    total_bytes: int | None = None
    """What vLLM multiplies its utilization by."""
    basis: str | None = None
    card_share: float = 1
    sliced: bool = False
    unified: bool = False
    odd_size_mib: int | None = None
    """The memory label, where the product's name does not imply it."""

    def sized(self, size_bytes: int, basis: str, total_bytes: int | None = None) -> Self:
        total_bytes = total_bytes or size_bytes
        return replace(self, usable_bytes=size_bytes, total_bytes=total_bytes, basis=basis)


@dataclass(frozen=True)
class Offer:
    """What a node offers under one resource name. What its labels do not say is None."""

    resource_name: str
    count: int
    device: Device | None = None
    pods_per_device: int | None = 1
    compute_capability: str | None = None
    selector: Term = ()
    """The labels that all this was read from, as a term that selects such nodes."""
    problem: str | None = None
    """Why it cannot be planned for."""
    measured: bool = False
    """Whether the node's agent reported the device, and no label does."""

    @property
    def usable_bytes(self) -> int:
        return (self.device and self.device.usable_bytes) or 0

    @property
    def product(self) -> str | None:
        """The same whichever labels identified the device."""
        if self.device is None:
            return None
        is_marked = self.pods_per_device != 1 and self.resource_name.endswith("/gpu")
        return self.device.product + ("-SHARED" if is_marked else "")


def is_unified(product: str) -> bool:
    return bool(words_of(product) & _UNIFIED_WORDS)


def describe_device(
    product: str, label_bytes: int | None = None, host: HostMemory | None = None
) -> Device:
    base, part = split_product(product)
    card = card_of(base)
    name = "-".join(filter(None, (card.product if card else base, part)))
    if part.startswith("MIG-"):
        return _mig_slice(Device(name, card, sliced=True), part, label_bytes)
    if part in AMD_PARTITIONS:
        return _amd_partition(Device(name, card, sliced=True), AMD_PARTITIONS[part])
    if part:
        return _virtual_gpu(Device(name, card), int(part[:-1]))
    if is_unified(base):
        return _unified(Device(name, card, unified=True), host)
    return _whole_card(Device(name, card), label_bytes)


def has_part(card: Card, part: str) -> bool:
    """Whether the card can be cut that way."""
    if part in AMD_PARTITIONS:
        return card.is_amd
    if not part.startswith("MIG-"):
        return not part or (not card.is_amd and 0 < int(part[:-1]) <= card.nominal_gb)
    slices, gb = _profile(part)
    return any(
        slices == allowed and abs(gb - card.nominal_gb * eighths / 8) < 1
        for allowed, eighths in _SLICES_AND_EIGHTHS.get(card.mig_slices, ())
    )


def _whole_card(device: Device, label_bytes: int | None) -> Device:
    card = device.card
    if card and (
        label_bytes is None
        or card.memory_bytes <= label_bytes <= card.label_mib * MIB * _HIGHEST_USUAL_LABEL
    ):
        basis = "the card's usual size, less the driver's part"
        if card.observed_gib:
            basis = "what CUDA reports for this model of card in public logs"
        return device.sized(card.memory_bytes, basis)
    if label_bytes is None:
        return device
    odd = replace(device, odd_size_mib=label_bytes // MIB)
    return odd.sized(less_driver_memory(label_bytes), "the node's label, less the driver's part")


def _profile(part: str) -> tuple[int, int]:
    slices, gb = re.findall(r"[0-9]+", part)[:2]
    return int(slices), int(gb)


def _mig_slice(device: Device, part: str, label_bytes: int | None) -> Device:
    gb = _profile(part)[1]
    if not gb:
        return device
    if device.card:
        device = replace(device, card_share=max(1, round(8 * gb / device.card.nominal_gb)) / 8)
    usual_bytes = int(_SLICE_LABEL_MIB.get(gb, gb * 1024 * _SLICE_LABEL_SHARE) * MIB)
    source = "the slice's label" if label_bytes else "the MIG profile"
    size_bytes = (label_bytes or usual_bytes) - _SLICE_DRIVER_BYTES
    return device.sized(size_bytes, f"{source}, less the driver's part")


def _amd_partition(device: Device, parts: int) -> Device:
    """The vram label may describe the card or the partition, so only the card's size counts."""
    if device.card is None:
        return device
    size_bytes = less_driver_memory(device.card.label_mib * MIB // parts)
    basis = f"one of the card's {parts} partitions, less the driver's part"
    return replace(device, card_share=1 / parts).sized(size_bytes, basis)


def _virtual_gpu(device: Device, gb: int) -> Device:
    if not gb:
        return device
    share = min(1, gb / device.card.nominal_gb) if device.card else 1
    device = replace(device, card_share=share, sliced=share < 1)
    basis = "the vGPU profile, less the hypervisor's part"
    return device.sized(int(gb * GIB * _VIRTUAL_GPU_SHARE), basis, total_bytes=gb * GIB)


def _unified(device: Device, host: HostMemory | None) -> Device:
    source = "the node's memory" if host else "the machine's usual memory"
    if host is None and device.card:
        host = HostMemory(device.card.label_mib * MIB, device.card.label_mib * MIB)
    if host is None:
        return device
    system_bytes = max(_LEAST_SYSTEM_BYTES, int(host.capacity_bytes * _SYSTEM_SHARE))
    usable_bytes = min(host.allocatable_bytes, host.capacity_bytes - system_bytes)
    if usable_bytes <= 0:
        return device
    return device.sized(usable_bytes, f"{source}, less the system's part", host.capacity_bytes)
