"""The card that a cloud's labels name, for nodes that the GPU's vendor has not labelled."""

from typing import NamedTuple

from ullage.api.units import MIB
from ullage.gpus.cards import names_product
from ullage.gpus.instances import PRODUCT_BY_GKE_ACCELERATOR, Instance, instance_of
from ullage.gpus.keys import GKE_ACCELERATOR, INSTANCE_TYPE_KEYS, KARPENTER_PREFIXES
from ullage.gpus.labels import Labels, Term, as_labelled, count_in
from ullage.gpus.table import CARDS

# EC2 states some sizes before ECC takes its sixteenth, and some in other units.
_AFTER_ECC = 15 / 16
_NOMINAL_RANGE = (0.97, 1.1)


class CloudGpu(NamedTuple):
    """A card that a cloud's labels name, and a selector for those labels."""

    product: str
    selector: Term
    cards: int | None = None
    label_bytes: int | None = None


def instance_type_key(labels: Labels) -> str:
    return next((key for key in INSTANCE_TYPE_KEYS if key in labels), INSTANCE_TYPE_KEYS[0])


def instance_in(labels: Labels) -> Instance | None:
    return instance_of(labels.get(instance_type_key(labels), ""))


def read_cloud_gpu(labels: Labels) -> CloudGpu | None:
    instance = instance_in(labels)
    if accelerator := labels.get(GKE_ACCELERATOR):
        product = PRODUCT_BY_GKE_ACCELERATOR.get(accelerator.removesuffix("-vws"), accelerator)
        cards = instance.gpus if instance else None
        return CloudGpu(product, as_labelled(labels, GKE_ACCELERATOR), cards)
    if instance:
        selector = as_labelled(labels, instance_type_key(labels))
        return CloudGpu(instance.product, selector, instance.gpus)
    prefix = next((prefix for prefix in KARPENTER_PREFIXES if labels.get(f"{prefix}name")), None)
    return _read_karpenter(labels, prefix) if prefix else None


def _read_karpenter(labels: Labels, prefix: str) -> CloudGpu:
    name, nominal_mib = labels[f"{prefix}name"], count_in(labels.get(f"{prefix}memory", ""))
    selector = as_labelled(labels, f"{prefix}name", f"{prefix}memory")
    cards = count_in(labels.get(f"{prefix}count", "")) or None
    named = [card for card in CARDS if names_product(name, card.product)]
    lowest, highest = _NOMINAL_RANGE
    if nominal_mib:
        sized = [card for card in named if lowest <= nominal_mib / card.label_mib <= highest]
    else:
        # Azure gives no size, and sells several cards and fractions of them under one name.
        sized = named if len(named) == 1 and name.lower() != "a10" else []
    if sized:
        return CloudGpu(sized[0].product, selector, cards)
    if named and not nominal_mib:
        return CloudGpu(f"{name}-of-unknown-size", selector, cards)
    label_bytes = int(nominal_mib * MIB * _AFTER_ECC) if nominal_mib >= 1024 else None
    return CloudGpu(name.upper(), selector, cards, label_bytes)
