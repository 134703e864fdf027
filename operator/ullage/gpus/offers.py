"""What one node offers."""

from dataclasses import dataclass
from functools import lru_cache

from ullage.api.base import Json
from ullage.gpus.amd import is_amd_gpu, read_amd
from ullage.gpus.clouds import read_cloud_gpu
from ullage.gpus.devices import Offer, is_unified
from ullage.gpus.keys import AKS_ACCELERATOR, PRODUCT
from ullage.gpus.labels import HostMemory, Labels, gpu_labels_of, host_memory_of, resources_of
from ullage.gpus.nvidia import is_nvidia_gpu, read_nvidia


@dataclass(frozen=True, eq=False)
class NodeKind:
    """Nodes that are alike in their GPUs. A large cluster has few kinds, and each is read once."""

    labels: Labels
    offers: tuple[Offer, ...]
    has_gpu_labels: bool


class MeasuredNode(Json):
    """A node, with offers that replace those whose size its labels do not give."""

    def __init__(self, node: Json, measured: tuple[Offer, ...]) -> None:
        super().__init__(node)
        self.measured = measured


def kind_of(node: Json, stated_resource: str | None) -> NodeKind:
    labels = gpu_labels_of(node)
    host = host_memory_of(node) if is_unified(labels.get(PRODUCT, "")) else None
    resources = frozenset(resources_of(node).items())
    measured = node.measured if isinstance(node, MeasuredNode) else ()
    return _read_kind(frozenset(labels.items()), resources, host, stated_resource, measured)


@lru_cache(maxsize=1024)
def _read_kind(
    label_items: frozenset[tuple[str, str]],
    resource_items: frozenset[tuple[str, int]],
    host: HostMemory | None,
    stated_resource: str | None,
    measured: tuple[Offer, ...],
) -> NodeKind:
    labels, resources = dict(sorted(label_items)), dict(sorted(resource_items))
    offers, measured_by_name = [], {offer.resource_name: offer for offer in measured}
    for name, count in resources.items():
        if name in measured_by_name:
            offers.append(measured_by_name[name])
        elif is_amd_gpu(name) or (name == stated_resource and name.startswith("amd.com/")):
            offers.append(read_amd(name, count, labels))
        elif name == stated_resource or is_nvidia_gpu(name, labels):
            offers.append(read_nvidia(name, resources, labels, host))
    has_gpu_labels = any("amd.com/" in key or key in (PRODUCT, AKS_ACCELERATOR) for key in labels)
    return NodeKind(labels, tuple(offers), has_gpu_labels or bool(read_cloud_gpu(labels)))
