"""An AMD resource, read from the labels of AMD's node labeller or else from the cloud's."""

import re

from ullage.api.pool import LabelRule
from ullage.api.units import GIB
from ullage.gpus.cards import card_of
from ullage.gpus.clouds import instance_type_key, read_cloud_gpu
from ullage.gpus.devices import AMD_PARTITIONS, Offer, describe_device
from ullage.gpus.keys import AMD_PARTITION_KEYS, AMD_RESOURCE, part_named_by
from ullage.gpus.labels import Labels, Term, as_labelled, count_in
from ullage.gpus.table import AMD_COMPUTE_UNITS, CARD_BY_AMD_ID, GPUS_IN_A_SERVER, Card

_RESOURCE = re.compile(r"amd\.com/(gpu|[sdtqc]px_nps[0-9])")
_MODE_BY_PARTS = {parts: mode for mode, parts in AMD_PARTITIONS.items()}


def is_amd_gpu(resource_name: str) -> bool:
    return bool(_RESOURCE.fullmatch(resource_name))


def read_amd(name: str, count: int, labels: Labels) -> Offer:
    ids, names, sizes = (_values(labels, kind) for kind in ("device-id", "product-name", "vram"))
    if len(ids) > 1 or len(names) > 1:
        return Offer(name, count, problem="several kinds of AMD card are offered as one resource")
    product, selector = _identify(ids, names, labels)
    card = card_of(product or "")
    mode, mode_selector = _partition_mode(name, count, card, labels)
    label_bytes = min(filter(None, map(_vram_bytes, sizes)), default=None)
    if product is None and label_bytes is None:
        return Offer(name, count, selector=as_labelled(labels, instance_type_key(labels)))
    product = product or "AMD-GPU"
    device = describe_device(product if mode == "SPX" else f"{product}-{mode}", label_bytes)
    if device.odd_size_mib:
        selector += tuple(sizes.values())
    return Offer(name, count, device, selector=selector + mode_selector)


def _identify(
    ids: dict[str, LabelRule], names: dict[str, LabelRule], labels: Labels
) -> tuple[str | None, Term]:
    for id_, rule in ids.items():
        if card := CARD_BY_AMD_ID.get(id_.lower().removeprefix("0x")):
            return card.product, (rule,)
    for name, rule in names.items():
        return name.replace("_", "-"), (rule,)
    if cloud := read_cloud_gpu(labels):
        return cloud.product, cloud.selector
    for id_, rule in ids.items():
        return f"AMD-{id_}", (rule,)
    return None, ()


def _partition_mode(name: str, count: int, card: Card | None, labels: Labels) -> tuple[str, Term]:
    if name != AMD_RESOURCE and is_amd_gpu(name):
        return part_named_by(name) or "SPX", ()
    for key in AMD_PARTITION_KEYS:
        if (mode := labels.get(key, "")[:3].upper()) in AMD_PARTITIONS:
            return mode, as_labelled(labels, key)
    if card is None or card.name not in AMD_COMPUTE_UNITS:
        return "SPX", ()
    # The partition label is optional. Too few compute units, or too many GPUs, tell as much.
    units = _values(labels, "cu-count")
    fewest_units = min(filter(None, map(count_in, units)), default=AMD_COMPUTE_UNITS[card.name])
    parts = max(round(AMD_COMPUTE_UNITS[card.name] / fewest_units), count / GPUS_IN_A_SERVER)
    mode = next((mode for most, mode in _MODE_BY_PARTS.items() if parts <= most), "CPX")
    return mode, tuple(units.values())


def _values(labels: Labels, kind: str) -> dict[str, LabelRule]:
    """A label's values, each with its rule. The older form has the value in the key."""
    key = f"{AMD_RESOURCE}.{kind}"
    for plain in (key, f"beta.{key}"):
        if labels.get(plain):
            return {labels[plain]: as_labelled(labels, plain)[0]}
    return {
        found.partition(f"{key}.")[2]: LabelRule(key=found, operator="Exists")
        for found in sorted(labels)
        if found.removeprefix("beta.").startswith(f"{key}.")
    }


def _vram_bytes(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,4})G", text)
    return int(match[1]) * GIB if match else None
