"""An NVIDIA resource, read from feature discovery's labels or else from the cloud's."""

from ullage.api.units import GIB, MIB, divide_up
from ullage.gpus.clouds import CloudGpu, instance_type_key, read_cloud_gpu
from ullage.gpus.devices import Device, HostMemory, describe_device
from ullage.gpus.labels import (
    GKE_ACCELERATOR,
    GKE_CLIENTS,
    GKE_PARTITION,
    GKE_SHARING,
    GPU_RESOURCE,
    MIG_PREFIX,
    PRODUCT,
    SHARED_SUFFIX,
    Labels,
    count_in,
    part_named_by,
)
from ullage.gpus.offer import Offer, absent, as_labelled

_GKE_DIVISIONS = (GKE_PARTITION, GKE_SHARING, GKE_CLIENTS)


def is_nvidia_gpu(resource_name: str, labels: Labels) -> bool:
    return (
        resource_name in (GPU_RESOURCE, GPU_RESOURCE + SHARED_SUFFIX)
        or resource_name.startswith(MIG_PREFIX)
        or (resource_name.startswith("nvidia.com/") and f"{resource_name}.product" in labels)
    )


def read_nvidia(
    name: str, resources: dict[str, int], labels: Labels, host: HostMemory | None
) -> Offer:
    prefix = _label_prefix(name, labels)
    # GKE divides cards with a device plugin of its own, which feature discovery cannot see.
    divided_by_gke = GKE_ACCELERATOR in labels and any(key in labels for key in _GKE_DIVISIONS)
    if labels.get(f"{prefix}.product") and not divided_by_gke:
        return _read_discovered(name, prefix, resources, labels, host)
    cloud = read_cloud_gpu(labels)
    if name.startswith(MIG_PREFIX) and labels.get(PRODUCT):
        cloud = CloudGpu(labels[PRODUCT], as_labelled(labels, PRODUCT))
    if cloud:
        return _read_cloud(name, resources[name], cloud, labels)
    label_bytes = _label_bytes(labels.get(f"{prefix}.memory", ""))
    keys = (f"{prefix}.memory",) if label_bytes else (instance_type_key(labels),)
    return Offer(
        name,
        resources[name],
        describe_device("NVIDIA-GPU", label_bytes) if label_bytes else None,
        _pods_per_device(name, prefix, resources, labels),
        _capability(labels),
        as_labelled(labels, *keys, f"{prefix}.replicas"),
    )


def _read_discovered(
    name: str, prefix: str, resources: dict[str, int], labels: Labels, host: HostMemory | None
) -> Offer:
    product = labels[f"{prefix}.product"]
    device = describe_device(product, _label_bytes(labels.get(f"{prefix}.memory", "")), host)
    pods = _pods_per_device(name, prefix, resources, labels)
    keys = ["product", *(["memory"] if device.odd_size_mib else []), *["replicas"] * (pods != 1)]
    return Offer(
        name,
        resources[name],
        device,
        pods,
        _capability(labels),
        as_labelled(labels, *(f"{prefix}.{key}" for key in keys)),
        "the MIG configuration is invalid" if "MIG-INVALID" in product else None,
    )


def _read_cloud(name: str, count: int, cloud: CloudGpu, labels: Labels) -> Offer:
    profile = part_named_by(name).removeprefix("MIG-") or labels.get(GKE_PARTITION)
    device = describe_device(
        f"{cloud.product}-MIG-{profile}" if profile else cloud.product, cloud.label_bytes
    )
    selector = cloud.selector
    if GKE_ACCELERATOR in labels:
        selector += as_labelled(labels, *_GKE_DIVISIONS)
        selector += absent(*(key for key in _GKE_DIVISIONS if key not in labels))
    pods: int | None = None if name.endswith(SHARED_SUFFIX) else 1
    problem = None
    if GKE_SHARING in labels or GKE_CLIENTS in labels:
        pods = count_in(labels.get(GKE_CLIENTS, "")) or None
    elif not profile and cloud.cards and count > cloud.cards:
        pods = divide_up(count, cloud.cards)
        problem = _ambiguous_division(device, name)
    return Offer(name, count, device, pods, _capability(labels), selector, problem)


def _ambiguous_division(device: Device, resource_name: str) -> str | None:
    if resource_name.endswith(SHARED_SUFFIX) or not (device.card and device.card.mig_slices):
        return None
    return (
        "more GPUs than the instance has cards, and no label says whether they are MIG slices or "
        "shares; install NVIDIA's GPU feature discovery"
    )


def _capability(labels: Labels) -> str | None:
    major = count_in(labels.get(f"{GPU_RESOURCE}.compute.major", ""))
    minor = count_in(labels.get(f"{GPU_RESOURCE}.compute.minor", ""))
    return f"{major}.{minor}" if major else None


def _label_prefix(resource_name: str, labels: Labels) -> str:
    """Labels are named after the resource before it was renamed for sharing."""
    if f"{resource_name}.product" in labels:
        return resource_name
    base = resource_name.removesuffix(SHARED_SUFFIX)
    is_described = f"{base}.product" in labels
    # Where cards are cut into slices, the whole card's labels may not be this resource's.
    has_slices = base.startswith(MIG_PREFIX) or any(key.startswith(MIG_PREFIX) for key in labels)
    return base if is_described or has_slices else GPU_RESOURCE


def _pods_per_device(
    name: str, prefix: str, resources: dict[str, int], labels: Labels
) -> int | None:
    marked = name.endswith(SHARED_SUFFIX) or "-SHARED" in labels.get(f"{prefix}.product", "")
    if not marked and name + SHARED_SUFFIX in resources:
        return 1  # The sharing labels describe the cards that went to the renamed resource.
    if (replicas := count_in(labels.get(f"{prefix}.replicas", ""))) > 1:
        return replicas
    is_shared = marked or labels.get(f"{prefix}.sharing-strategy", "none") != "none"
    devices = count_in(labels.get(f"{prefix}.count", ""))
    if (is_shared or name != prefix) and 0 < devices < resources[name]:
        return divide_up(resources[name], devices)
    return None if is_shared else 1


def _label_bytes(text: str) -> int | None:
    """The label is in MiB, but some releases of feature discovery wrote bytes."""
    number = count_in(text)
    size_bytes = number if number >= GIB else number * MIB
    return size_bytes if GIB <= size_bytes <= 4096 * GIB else None
