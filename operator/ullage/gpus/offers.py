"""What one node offers, read from its resources and NVIDIA's feature-discovery labels."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ullage.api.base import Json
from ullage.api.units import GIB, MIB
from ullage.gpus.cards import card_of, visible_memory_bytes

GPU_RESOURCE = "nvidia.com/gpu"
_MIG_PREFIX = "nvidia.com/mig-"
_SHARED_SUFFIX = ".shared"
_KNOWN_RESOURCES = (GPU_RESOURCE, GPU_RESOURCE + _SHARED_SUFFIX)
_OTHER_VENDORS = ("amd.com/gpu",)


@dataclass(frozen=True)
class Offer:
    """One GPU resource of one node. What the labels do not tell is None."""

    resource_name: str
    count: int
    product: str | None = None
    device_memory_bytes: int | None = None
    pods_per_device: int | None = 1
    sliced: bool = False
    compute_capability: str | None = None
    node_labels: Mapping[str, str] = field(default_factory=dict)
    fault: str | None = None


def name_of(node: Json) -> str:
    return str((node.get("metadata") or {}).get("name") or "unnamed")


def labels_of(node: Json) -> dict[str, str]:
    # A file written by hand may leave numbers and booleans unquoted.
    labels = (node.get("metadata") or {}).get("labels") or {}
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in labels.items()
    }


def resources_of(node: Json) -> dict[str, int]:
    """The extended resources of which the node has at least one to give."""
    status = node.get("status") or {}
    quantities = status.get("allocatable") or status.get("capacity") or {}
    counts = {str(name): _count(str(value)) for name, value in quantities.items()}
    return {name: count for name, count in counts.items() if count and "/" in name}


def read_offers(node: Json, stated_resource: str | None) -> Iterator[Offer]:
    labels, resources = labels_of(node), resources_of(node)
    for name in sorted(resources):
        if name in _OTHER_VENDORS and name != stated_resource:
            fault = f"{name} is planned only with gpu.resourceName and gpu.memory"
            yield Offer(name, resources[name], fault=fault)
        elif name == stated_resource or _is_nvidia_gpu(name, labels):
            yield _read_offer(name, resources, labels)


def _is_nvidia_gpu(resource_name: str, labels: Mapping[str, str]) -> bool:
    return (
        resource_name in _KNOWN_RESOURCES
        or resource_name.startswith(_MIG_PREFIX)
        or (resource_name.startswith("nvidia.com/") and f"{resource_name}.product" in labels)
    )


def _read_offer(name: str, resources: Mapping[str, int], labels: Mapping[str, str]) -> Offer:
    prefix = _label_prefix(name, labels)
    product = labels.get(f"{prefix}.product") or None
    card = card_of(product or "")
    label_bytes = _label_bytes(labels.get(f"{prefix}.memory", ""))
    device_bytes = card.memory_bytes if card else None
    if label_bytes:
        device_bytes = visible_memory_bytes(product or "", label_bytes)
    pinned = (f"{prefix}.{key}" for key in ("product", "memory", "replicas"))
    return Offer(
        name,
        resources[name],
        product,
        device_bytes,
        _pods_per_device(name, prefix, resources, labels),
        sliced=name.startswith(_MIG_PREFIX) or "-MIG-" in (product or ""),
        compute_capability=_capability(labels) or (card.compute_capability if card else None),
        node_labels={key: labels[key] for key in pinned if key in labels},
        fault="the MIG configuration is invalid" if "MIG-INVALID" in (product or "") else None,
    )


def _capability(labels: Mapping[str, str]) -> str | None:
    major = _count(labels.get(f"{GPU_RESOURCE}.compute.major", ""))
    minor = _count(labels.get(f"{GPU_RESOURCE}.compute.minor", ""))
    return f"{major}.{minor}" if major else None


def _label_prefix(resource_name: str, labels: Mapping[str, str]) -> str:
    """Labels are named after the resource before it was renamed for sharing."""
    if f"{resource_name}.product" in labels:
        return resource_name
    base = resource_name.removesuffix(_SHARED_SUFFIX)
    is_described = f"{base}.product" in labels
    # Where cards are cut into slices, the whole card's labels may not be this resource's.
    has_slices = base.startswith(_MIG_PREFIX) or any(key.startswith(_MIG_PREFIX) for key in labels)
    return base if is_described or has_slices else GPU_RESOURCE


def _pods_per_device(
    name: str, prefix: str, resources: Mapping[str, int], labels: Mapping[str, str]
) -> int | None:
    marked = name.endswith(_SHARED_SUFFIX) or "-SHARED" in labels.get(f"{prefix}.product", "")
    if not marked and name + _SHARED_SUFFIX in resources:
        return 1  # The sharing labels describe the cards that went to the renamed resource.
    if (replicas := _count(labels.get(f"{prefix}.replicas", ""))) > 1:
        return replicas
    is_shared = marked or labels.get(f"{prefix}.sharing-strategy", "none") != "none"
    devices = _count(labels.get(f"{prefix}.count", ""))
    if (is_shared or name != prefix) and 0 < devices < resources[name]:
        return -(-resources[name] // devices)
    return None if is_shared else 1


def _label_bytes(text: str) -> int | None:
    """The label is in MiB, but some releases of feature discovery wrote bytes."""
    number = _count(text)
    size_bytes = number if number >= GIB else number * MIB
    return size_bytes if GIB <= size_bytes <= 4096 * GIB else None


def _count(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18})(k?)", text)
    return int(match[1]) * (1000 if match[2] else 1) if match else 0
