"""An NVIDIA resource, read from feature discovery's labels or else from the cloud's."""

from dataclasses import replace

from ullage.api.units import GIB, MIB, divide_up
from ullage.gpus import keys
from ullage.gpus.clouds import CloudGpu, instance_type_key, read_cloud_gpu
from ullage.gpus.devices import Offer, describe_device
from ullage.gpus.labels import HostMemory, Labels, absent, as_labelled, count_in

_GKE_DIVISIONS = (keys.GKE_PARTITION, keys.GKE_SHARING, keys.GKE_CLIENTS)
_AMBIGUOUS_DIVISION = (
    "more GPUs than the instance has cards, and no label says whether they are MIG slices or "
    "shares; install NVIDIA's GPU feature discovery"
)


def is_nvidia_gpu(resource_name: str, labels: Labels) -> bool:
    return (
        resource_name in (keys.GPU_RESOURCE, keys.GPU_RESOURCE + keys.SHARED_SUFFIX)
        or resource_name.startswith(keys.MIG_PREFIX)
        or (resource_name.startswith("nvidia.com/") and f"{resource_name}.product" in labels)
    )


def read_nvidia(
    name: str, resources: dict[str, int], labels: Labels, host: HostMemory | None
) -> Offer:
    prefix = _label_prefix(name, labels)
    pods = _pods_per_device(name, prefix, resources, labels)
    offer = Offer(name, resources[name], None, pods, _capability(labels))
    memory, replicas = f"{prefix}.memory", f"{prefix}.replicas"
    label_bytes = _label_bytes(labels.get(memory, ""))
    # GKE divides cards with a device plugin of its own, which feature discovery cannot see.
    divided_by_gke = keys.GKE_ACCELERATOR in labels and any(key in labels for key in _GKE_DIVISIONS)
    if (product := labels.get(f"{prefix}.product")) and not divided_by_gke:
        device = describe_device(product, label_bytes, host)
        is_read = {f"{prefix}.product": True, memory: device.odd_size_mib, replicas: pods != 1}
        selector = as_labelled(labels, *(key for key in is_read if is_read[key]))
        problem = "the MIG configuration is invalid" if "MIG-INVALID" in product else None
        return replace(offer, device=device, selector=selector, problem=problem)
    cloud = read_cloud_gpu(labels)
    if name.startswith(keys.MIG_PREFIX) and labels.get(keys.PRODUCT):
        cloud = CloudGpu(labels[keys.PRODUCT], as_labelled(labels, keys.PRODUCT))
    if cloud:
        return _read_cloud(offer, cloud, labels)
    if label_bytes:
        device = describe_device("NVIDIA-GPU", label_bytes)
        return replace(offer, device=device, selector=as_labelled(labels, memory, replicas))
    return replace(offer, selector=as_labelled(labels, instance_type_key(labels), replicas))


def _read_cloud(offer: Offer, cloud: CloudGpu, labels: Labels) -> Offer:
    name, count = offer.resource_name, offer.count
    profile = keys.part_named_by(name).removeprefix("MIG-") or labels.get(keys.GKE_PARTITION)
    product = f"{cloud.product}-MIG-{profile}" if profile else cloud.product
    device = describe_device(product, cloud.label_bytes)
    selector = cloud.selector
    if keys.GKE_ACCELERATOR in labels:
        selector += as_labelled(labels, *_GKE_DIVISIONS)
        selector += absent(*(key for key in _GKE_DIVISIONS if key not in labels))
    pods: int | None = None if name.endswith(keys.SHARED_SUFFIX) else 1
    problem = None
    if keys.GKE_SHARING in labels or keys.GKE_CLIENTS in labels:
        pods = count_in(labels.get(keys.GKE_CLIENTS, "")) or None
    elif not profile and cloud.cards and count > cloud.cards:
        pods = divide_up(count, cloud.cards)
        if device.card and device.card.mig_slices and not name.endswith(keys.SHARED_SUFFIX):
            problem = _AMBIGUOUS_DIVISION
    return replace(offer, device=device, pods_per_device=pods, selector=selector, problem=problem)


def _capability(labels: Labels) -> str | None:
    major = count_in(labels.get(f"{keys.GPU_RESOURCE}.compute.major", ""))
    minor = count_in(labels.get(f"{keys.GPU_RESOURCE}.compute.minor", ""))
    return f"{major}.{minor}" if major else None


def _label_prefix(resource_name: str, labels: Labels) -> str:
    """Labels are named after the resource before it was renamed for sharing."""
    if f"{resource_name}.product" in labels:
        return resource_name
    base = resource_name.removesuffix(keys.SHARED_SUFFIX)
    is_described = f"{base}.product" in labels
    # Where cards are cut into slices, the whole card's labels may not be this resource's.
    has_slices = any(name.startswith(keys.MIG_PREFIX) for name in (base, *labels))
    return base if is_described or has_slices else keys.GPU_RESOURCE


def _pods_per_device(
    name: str, prefix: str, resources: dict[str, int], labels: Labels
) -> int | None:
    marked = name.endswith(keys.SHARED_SUFFIX) or "-SHARED" in labels.get(f"{prefix}.product", "")
    if not marked and name + keys.SHARED_SUFFIX in resources:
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
