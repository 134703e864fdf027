"""The pools of interchangeable GPUs that a deployment may use."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ullage.api.base import Json
from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal
from ullage.api.spec import GpuSpec, LLMDeploymentSpec
from ullage.api.units import counted, parse_size_bytes
from ullage.gpus.cards import card_of, find_card, names_product
from ullage.gpus.offers import GPU_RESOURCE, Offer, labels_of, name_of, read_offers, resources_of
from ullage.gpus.scheduling import scheduling_obstacle

GPUS_IN_A_SERVER = 8
_UNLABELLED = "unlabelled GPU"
_MOST_REASONS = 4
_LONGEST_REASON = 220


def find_pools(nodes: Iterable[Json], spec: LLMDeploymentSpec) -> list[GpuPool]:
    """Every pool that pods could reach, in a fixed order. At least one fits gpu.products."""
    gpu = spec.gpu
    ordered = sorted(nodes, key=name_of)
    usable: list[Offer] = []
    seen: list[Offer] = []
    nodes_by_reason: dict[str, list[str]] = defaultdict(list)
    for node in ordered:
        offers = list(read_offers(node, gpu.resource_name))
        seen += offers
        if not offers and f"{GPU_RESOURCE}.product" in labels_of(node):
            reason = "GPU labels but no allocatable GPU; check NVIDIA's device plugin"
            nodes_by_reason[reason].append(name_of(node))
        for offer in offers:
            if obstacle := _obstacle(offer, node, spec):
                nodes_by_reason[obstacle].append(name_of(node))
                continue
            usable.append(offer)
            if not _is_wanted(offer.product or _UNLABELLED, gpu):
                reason = f"{offer.product or _UNLABELLED} is not in gpu.products"
                nodes_by_reason[reason].append(name_of(node))

    pools = _group(usable, gpu, _UNLABELLED)
    if any(_is_wanted(pool.product, gpu) for pool in pools):
        return pools
    if stated := list(_stated_pools(seen, usable, gpu)):
        return stated + [pool for pool in pools if pool.product != _UNLABELLED]
    raise Refusal("NoGpuNodes", _explain(len(ordered), nodes_by_reason, gpu))


def pool_for_product(name: str, gpu: GpuSpec | None = None) -> GpuPool:
    """A server of the named card. With gpu.memory the card need not be a known one."""
    gpu = gpu or GpuSpec()
    try:
        card = find_card(name)
        product, memory_bytes, capability = card.product, card.memory_bytes, card.compute_capability
    except Refusal:
        if gpu.memory is None:
            raise
        product, memory_bytes, capability = _as_label(name), parse_size_bytes(gpu.memory), None
    resource_name = gpu.resource_name or GPU_RESOURCE
    return GpuPool(
        product=product,
        resource_name=resource_name,
        memory_bytes=memory_bytes,
        device_memory_bytes=memory_bytes,
        max_gpus=max(GPUS_IN_A_SERVER, gpu.count or 1),
        compute_capability=capability,
        bandwidth_bytes_per_second=_bandwidth(product, 1),
        node_labels={f"{GPU_RESOURCE}.product": product} if resource_name == GPU_RESOURCE else {},
    )


def node_in_pool(node: Json, pool: GpuPool) -> bool:
    has_labels = pool.node_labels.items() <= labels_of(node).items()
    return has_labels and pool.resource_name in resources_of(node)


def _bandwidth(product: str, sharers: int) -> int | None:
    card = card_of(product)
    return card.bandwidth_gb_per_second * 10**9 // sharers if card and sharers else None


def _as_label(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:63].strip("-_.")


def _is_wanted(product: str, gpu: GpuSpec) -> bool:
    return not gpu.products or any(names_product(name, product) for name in gpu.products)


def _obstacle(offer: Offer, node: Json, spec: LLMDeploymentSpec) -> str | None:
    if spec.gpu.resource_name not in (None, offer.resource_name):
        return f"{offer.resource_name} is not the gpu.resourceName {spec.gpu.resource_name}"
    if offer.fault:
        return offer.fault
    if obstacle := scheduling_obstacle(node, offer.resource_name, spec.pod_template):
        return obstacle
    if spec.gpu.memory is None and offer.device_memory_bytes is None:
        return (
            f"no label gives the memory of {offer.product or offer.resource_name}; install "
            "NVIDIA's GPU feature discovery or set gpu.memory"
        )
    if spec.gpu.memory is None and offer.pods_per_device is None:
        return "the GPU is shared and no label says by how many pods; set gpu.memory"
    return None


def _group(offers: Iterable[Offer], gpu: GpuSpec, unlabelled_name: str) -> list[GpuPool]:
    largest: dict[tuple[str, str, int], Offer] = {}
    for offer in offers:
        key = (str(sorted(offer.node_labels.items())), offer.resource_name, _sharers(offer))
        if key not in largest or offer.count > largest[key].count:
            largest[key] = offer
    pools = [_pool(largest[key], gpu, unlabelled_name) for key in sorted(largest)]
    return sorted(pools, key=lambda pool: (pool.product, pool.memory_bytes))


def _sharers(offer: Offer) -> int:
    return offer.pods_per_device or 0


def _pool(offer: Offer, gpu: GpuSpec, unlabelled_name: str) -> GpuPool:
    stated_bytes = parse_size_bytes(gpu.memory) if gpu.memory else 0
    sharers = _sharers(offer)
    device_bytes = offer.device_memory_bytes or stated_bytes * (sharers or 1)
    shared = sharers != 1
    return GpuPool(
        product=offer.product or unlabelled_name,
        resource_name=offer.resource_name,
        memory_bytes=device_bytes // sharers if sharers else stated_bytes,
        device_memory_bytes=device_bytes,
        shared=shared,
        sliced=offer.sliced,
        max_gpus=1 if shared or offer.sliced else offer.count,
        compute_capability=offer.compute_capability,
        bandwidth_bytes_per_second=_bandwidth(offer.product or "", sharers),
        node_labels=dict(offer.node_labels),
    )


def _stated_pools(
    seen: Sequence[Offer], usable: Sequence[Offer], gpu: GpuSpec
) -> Iterator[GpuPool]:
    """gpu.products with gpu.memory describes nodes that have no labels or do not exist yet."""
    if not (gpu.products and gpu.memory):
        return
    if unlabelled := [offer for offer in usable if offer.product is None]:
        yield from _group(unlabelled, gpu, gpu.products[0])
        return
    for name in gpu.products:
        # A node that is there and out of reach is a mistake to report, not one to wait for.
        if not any(names_product(name, offer.product or "") for offer in seen):
            yield pool_for_product(name, gpu)


def _explain(node_count: int, nodes_by_reason: Mapping[str, list[str]], gpu: GpuSpec) -> str:
    if not nodes_by_reason:
        return (
            f"No node offers {gpu.resource_name or 'a GPU'} ({counted(node_count, 'node')} seen). "
            "Add a GPU node with NVIDIA's device plugin and GPU feature discovery, or set "
            "gpu.products and gpu.memory to plan for one that a node autoscaler will add."
        )
    reasons = [
        f"{_name_nodes(names)}: {reason[:_LONGEST_REASON]}."
        for reason, names in sorted(nodes_by_reason.items())
    ]
    if left_out := reasons[_MOST_REASONS:]:
        reasons[_MOST_REASONS:] = [f"And {counted(len(left_out), 'other reason')}."]
    return " ".join(["No GPU node can take this deployment.", *reasons])


def _name_nodes(names: Sequence[str]) -> str:
    others = len(set(names)) - 1
    return f"Node {names[0][:63]}" + (f" and {counted(others, 'other')}" if others else "")
