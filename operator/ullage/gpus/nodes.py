"""The pools of interchangeable GPUs that a deployment may use, and why other nodes do not count."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ullage.api.base import Json
from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal
from ullage.api.spec import GpuSpec, LLMDeploymentSpec
from ullage.api.units import counted
from ullage.gpus.cards import names_product, spelled_out
from ullage.gpus.clouds import instance_in
from ullage.gpus.labels import GPU_RESOURCE, INSTANCE_TYPE, PRODUCT, label_of, name_of, resources_of
from ullage.gpus.offer import Offer, absent, as_labelled
from ullage.gpus.offers import NodeKind, kind_of
from ullage.gpus.pools import UNLABELLED, Member, gpus_in, group_pools, pool_for_product
from ullage.gpus.scheduling import rule_holds, scheduling_obstacle

_MOST_REASONS = 4
_LONGEST_REASON = 220
_NOT_READY = (
    "GPU labels but no allocatable GPU; if the node is not still starting, check its device plugin"
)


@dataclass
class _NodeScan:
    """The nodes' offers that one deployment can use, and why it cannot use the others."""

    node_count: int = 0
    kinds: list[NodeKind] = field(default_factory=list)
    usable: list[Member] = field(default_factory=list)
    nodes_by_reason: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def has_product(self, name: str) -> bool:
        offers = (offer for kind in self.kinds for offer in kind.offers)
        return any(names_product(name, offer.product or "") for offer in offers)


def find_pools(nodes: Iterable[Json], spec: LLMDeploymentSpec) -> list[GpuPool]:
    """Every pool that pods could reach, in a fixed order. At least one fits gpu.products."""
    gpu, scan = spec.gpu, _scan(nodes, spec)
    pools = group_pools(scan.usable, scan.kinds, gpu, UNLABELLED)
    labelled = [pool for pool in pools if pool.product != UNLABELLED]
    is_served = any(_is_wanted(pool.product, gpu) for pool in pools)
    unlabelled = [member for member in scan.usable if member[0].product is None]
    if gpu.products and unlabelled and not is_served:
        # With gpu.memory, gpu.products names the nodes that have no labels.
        return group_pools(unlabelled, scan.kinds, gpu, gpu.products[0]) + labelled
    awaited, problems = _awaited_pools(scan, pools, spec)
    if is_served or awaited:
        return pools + awaited
    raise Refusal("NoGpuNodes", _explain(scan, problems, gpu))


def explain_exclusions(nodes: Iterable[Json], spec: LLMDeploymentSpec) -> list[str]:
    """A few sentences on the GPU nodes that were passed over. Their order does not matter."""
    return _sentences(_scan(nodes, spec))


def node_in_pool(node: Json, pool: GpuPool) -> bool:
    """Whether a pod of this pool could get its GPU from the node."""
    return pool.resource_name in resources_of(node) and any(
        all(rule_holds(rule, label_of(node, rule.key)) for rule in term)
        for term in pool.selector_terms or [[]]
    )


def _scan(nodes: Iterable[Json], spec: LLMDeploymentSpec) -> _NodeScan:
    scan, gpu = _NodeScan(), spec.gpu
    nodes_by_kind: dict[NodeKind, list[Json]] = defaultdict(list)
    for node in nodes:
        scan.node_count += 1
        nodes_by_kind[kind_of(node, gpu.resource_name)].append(node)
    scan.kinds = list(nodes_by_kind)
    for kind, alike in nodes_by_kind.items():
        if kind.has_gpu_labels and not kind.offers:
            scan.nodes_by_reason[_NOT_READY].update(map(name_of, alike))
        for offer in kind.offers:
            problem, product = _problem(offer, gpu), offer.product or UNLABELLED
            unwanted = None if _is_wanted(product, gpu) else f"{product} is not in gpu.products"
            is_usable = False
            for node in alike:
                obstacle = scheduling_obstacle(node, offer.resource_name, spec.pod_template)
                is_usable = is_usable or not (obstacle or problem)
                if reason := obstacle or problem or unwanted:
                    scan.nodes_by_reason[reason].add(name_of(node))
            if is_usable:
                scan.usable.append((offer, kind.labels))
    return scan


def _is_wanted(product: str, gpu: GpuSpec) -> bool:
    return not gpu.products or any(names_product(name, product) for name in gpu.products)


def _problem(offer: Offer, gpu: GpuSpec) -> str | None:
    if gpu.resource_name not in (None, offer.resource_name):
        return f"{offer.resource_name} is not the gpu.resourceName {gpu.resource_name}"
    if offer.problem or gpu.memory:
        return offer.problem
    if offer.measured and offer.device is None:
        return "its agent finds several kinds of GPU behind one resource; set gpu.memory"
    if not (offer.device and offer.device.usable_bytes):
        is_amd = offer.resource_name.startswith("amd.com/")
        nvidias = "NVIDIA's GPU feature discovery or Ullage's agent,"
        labeller = "AMD's node labeller" if is_amd else nvidias
        return (
            f"no label gives the memory of {offer.product or offer.resource_name}; install "
            f"{labeller} or set gpu.memory"
        )
    if offer.pods_per_device is None:
        return "the GPU is shared and no label says by how many pods; set gpu.memory"
    return None


def _awaited_pools(
    scan: _NodeScan, present: Sequence[GpuPool], spec: LLMDeploymentSpec
) -> tuple[list[GpuPool], list[str]]:
    """Pools for the gpu.products that have no node, and what speaks against the rest of them."""
    pools: list[GpuPool] = []
    problems = []
    for name in _after_those_present(spec.gpu.products or [], present):
        # A node that is there and out of reach is a mistake to report, not one to wait for.
        if scan.has_product(name):
            continue
        try:
            pool = _awaited_pool(name, spec)
        except Refusal as refusal:
            problems.append(refusal.message)
            continue
        if all(pool.node_labels != other.node_labels for other in pools):
            pools.append(pool.model_copy(update={"awaited": True}))
    return pools, problems


def _after_those_present(products: Sequence[str], present: Sequence[GpuPool]) -> Sequence[str]:
    """A card that may never come must not be preferred to one that is there."""
    for index in reversed(range(len(products))):
        if any(names_product(products[index], pool.product) for pool in present):
            return products[index + 1 :]
    return products


def _awaited_pool(name: str, spec: LLMDeploymentSpec) -> GpuPool:
    """podTemplate.nodeSelector describes the coming node, and may tell more than a name does."""
    gpu, selector = spec.gpu, spec.pod_template.node_selector or {}
    for pool in _selected_pools(spec, name):
        if names_product(name, pool.product):
            return pool
        message = f"podTemplate.nodeSelector asks for {pool.product}, which is not {name}."
        raise Refusal("NoGpuNodes", message)
    # The pod may land on any node with the card, so an instance type does not bound the count.
    pool = pool_for_product(spelled_out(name), gpu)
    if own := as_labelled(selector, INSTANCE_TYPE):
        # On an instance type that Ullage does not know, the user's word holds.
        terms = [*pool.selector_terms, [*own, *absent(PRODUCT)]]
        return pool.model_copy(update={"node_terms": terms})
    return pool


def _selected_pools(spec: LLMDeploymentSpec, name: str) -> Iterator[GpuPool]:
    gpu, selector = spec.gpu, spec.pod_template.node_selector or {}
    count = gpus_in(instance_in(selector), gpu)
    resource_name = gpu.resource_name or _usual_resource(name)
    node = {"metadata": {"labels": selector}, "status": {"allocatable": {resource_name: count}}}
    kind = kind_of(node, gpu.resource_name)
    for offer in kind.offers:
        if offer.device and not _problem(offer, gpu):
            yield from group_pools([(offer, kind.labels)], [], gpu, name)


def _usual_resource(name: str) -> str:
    try:
        return pool_for_product(name).resource_name
    except Refusal:
        return GPU_RESOURCE


def _explain(scan: _NodeScan, problems: Sequence[str], gpu: GpuSpec) -> str:
    if reasons := [*problems[:2], *_sentences(scan)]:
        return " ".join(["No GPU node can take this deployment.", *reasons])
    return (
        f"No node offers {gpu.resource_name or 'a GPU'} ({counted(scan.node_count, 'node')} "
        "seen). Add a GPU node with its device plugin, or name the card in gpu.products to plan "
        "for one that a node autoscaler will add."
    )


def _sentences(scan: _NodeScan) -> list[str]:
    reasons = sorted(scan.nodes_by_reason.items())
    sentences = [
        f"{_name_nodes(names)}: {reason[:_LONGEST_REASON]}."
        for reason, names in reasons[:_MOST_REASONS]
    ]
    if left_out := reasons[_MOST_REASONS:]:
        sentences.append(f"And {counted(len(left_out), 'other reason')}.")
    return sentences


def _name_nodes(names: set[str]) -> str:
    others = len(names) - 1
    return f"Node {min(names)[:63]}" + (f" and {counted(others, 'other')}" if others else "")
