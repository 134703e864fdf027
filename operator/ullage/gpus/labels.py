"""The parts of a Node that describe its GPUs."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from ullage.api.base import Json
from ullage.api.units import parse_quantity_millis
from ullage.gpus.devices import HostMemory

GPU_RESOURCE = "nvidia.com/gpu"
AMD_RESOURCE = "amd.com/gpu"
MIG_PREFIX = "nvidia.com/mig-"
SHARED_SUFFIX = ".shared"
PRODUCT = f"{GPU_RESOURCE}.product"
MEMORY = f"{GPU_RESOURCE}.memory"
REPLICAS = f"{GPU_RESOURCE}.replicas"
HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
INSTANCE_TYPE_KEYS = (INSTANCE_TYPE, "beta.kubernetes.io/instance-type")
GKE_ACCELERATOR = "cloud.google.com/gke-accelerator"
GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
GKE_SHARING = "cloud.google.com/gke-gpu-sharing-strategy"
GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
KARPENTER_PREFIXES = (
    "karpenter.k8s.aws/instance-gpu-",
    "eks.amazonaws.com/instance-gpu-",
    "karpenter.azure.com/sku-gpu-",
)
AKS_ACCELERATOR = "kubernetes.azure.com/accelerator"
AMD_DEVICE_ID = f"{AMD_RESOURCE}.device-id"
# AMD's labeller has used both spellings.
AMD_PARTITION_KEYS = ("amd.com/gpu.compute-memory-partition", "amd.com/compute-memory-partition")

_GPU_KEY = re.compile(
    r"nvidia\.com/.+\.(product|memory|count|replicas|sharing-strategy|compute\.m..or)|"
    r"(beta\.)?amd\.com/gpu\.(device-id|product-name|vram|cu-count).*"
)
_OTHER_GPU_KEYS = (
    *INSTANCE_TYPE_KEYS,
    *KARPENTER_PREFIXES,
    *AMD_PARTITION_KEYS,
    *(GKE_ACCELERATOR, GKE_PARTITION, GKE_SHARING, GKE_CLIENTS, AKS_ACCELERATOR),
)

Labels = Mapping[str, str]


def part_named_by(resource_name: str) -> str:
    """The part of a card that a resource stands for: `MIG-1g.5gb`, `CPX` or nothing."""
    if resource_name.startswith(MIG_PREFIX):
        return f"MIG-{resource_name.removeprefix(MIG_PREFIX).removesuffix(SHARED_SUFFIX)}"
    match = re.fullmatch(r"amd\.com/([dtqc]px)_nps[0-9]", resource_name)
    return match[1].upper() if match else ""


def name_of(node: Json) -> str:
    return str((node.get("metadata") or {}).get("name") or "unnamed")


def label_of(node: Json, key: str) -> str | None:
    labels = _raw_labels(node)
    return _text(labels[key]) if key in labels else None


def gpu_labels_of(node: Json) -> dict[str, str]:
    return {key: _text(value) for key, value in _raw_labels(node).items() if _is_gpu_label(key)}


def resources_of(node: Json) -> dict[str, int]:
    """The extended resources of which the node has at least one to give."""
    status = node.get("status") or {}
    quantities = status.get("allocatable") or status.get("capacity") or {}
    counts = {name: count_in(str(value)) for name, value in quantities.items() if "/" in name}
    return {name: count for name, count in counts.items() if count}


def host_memory_of(node: Json) -> HostMemory | None:
    status = node.get("status") or {}
    sizes_bytes = []
    for key in ("capacity", "allocatable"):
        with suppress(ArithmeticError, KeyError, ValueError):
            sizes_bytes.append(
                parse_quantity_millis(str((status.get(key) or {})["memory"])) // 1000
            )
    return HostMemory(max(sizes_bytes), min(sizes_bytes)) if sizes_bytes else None


@lru_cache(maxsize=1024)
def count_in(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18})(k?)", text.strip())
    return int(match[1]) * (1000 if match[2] else 1) if match else 0


def _raw_labels(node: Json) -> Json:
    return (node.get("metadata") or {}).get("labels") or {}


def _text(value: object) -> str:
    # A file written by hand may leave numbers and booleans unquoted.
    return str(value).lower() if isinstance(value, bool) else str(value)


@lru_cache(maxsize=4096)
def _is_gpu_label(key: str) -> bool:
    return key.startswith(_OTHER_GPU_KEYS) or bool(_GPU_KEY.fullmatch(key))
