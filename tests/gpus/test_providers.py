"""Nodes as clouds and AMD label them, and the affinity that finds them again."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sizing.declarations import declare, node
from ullage.api.pod_template import PodTemplate
from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal
from ullage.api.units import GIB
from ullage.gpus.nodes import explain_exclusions, find_pools, node_in_pool
from ullage.gpus.scheduling import scheduling_obstacle
from ullage.manifests.placement import node_affinity

GPU = "nvidia.com/gpu"
TYPE = "node.kubernetes.io/instance-type"
GKE = "cloud.google.com/gke-accelerator"
PARTITION = "cloud.google.com/gke-gpu-partition-size"
SHARED_BY_TWO = {
    "cloud.google.com/gke-gpu-sharing-strategy": "time-sharing",
    "cloud.google.com/gke-max-shared-clients-per-gpu": "2",
}
MI300X = {"amd.com/gpu.device-id": "74a1", "amd.com/gpu.vram": "192G"}


def bare(labels, count=1, resource=GPU):
    return node(None, labels=labels, offers={resource: str(count)})


def amd(labels, count=8, resource="amd.com/gpu"):
    return bare(labels, count, resource)


def karpenter(name, mib, prefix="karpenter.k8s.aws"):
    return bare({f"{prefix}/instance-gpu-name": name, f"{prefix}/instance-gpu-memory": str(mib)})


def unified(capacity, allocatable):
    status = {"capacity": {"memory": capacity}, "allocatable": {"memory": allocatable, GPU: "1"}}
    return node("NVIDIA-GB10", None) | {"status": status}


def schedulable(pool, on):
    """By the affinity as it is rendered, after the pool was stored and read back."""
    affinity = node_affinity(PodTemplate(), [GpuPool.model_validate(pool.to_json())])
    pod = PodTemplate.model_validate({"affinity": affinity})
    has_resource = pool.resource_name in on["status"]["allocatable"]
    return has_resource and scheduling_obstacle(on, pool.resource_name, pod) is None


# The node, a part of the product's name, GiB for a pod, and GPUs that a pod can use together.
NODES = [
    (node(), "L4", 22.0, 1),
    (node(memory=12000), "L4", 11.2, 1),
    (node("NVIDIA-L4-SHARED", labels={f"{GPU}.replicas": "4"}), "L4-SHARED", 5.5, 1),
    (node("A100-SXM4-40GB", 40537, 2), "NVIDIA-A100-SXM4-40GB", 39.5, 2),
    (bare({GKE: "nvidia-l4"}, 2), "L4", 22.0, 2),
    (bare({GKE: "nvidia-l4", **SHARED_BY_TWO}, 2), "L4-SHARED", 11.0, 1),
    (node(labels={GKE: "nvidia-l4", **SHARED_BY_TWO}), "L4-SHARED", 11.0, 1),
    (bare({GKE: "nvidia-tesla-a100"}), "A100-SXM4-40GB", 39.5, 1),
    (bare({GKE: "nvidia-tesla-a100", PARTITION: "1g.5gb"}, 7), "MIG-1g.5gb", 4.5, 1),
    (bare({GKE: "nvidia-h100-80gb", PARTITION: "3g.40gb", **SHARED_BY_TWO}), "SHARED", 19.5, 1),
    (karpenter("t4", 16384), "T4", 14.6, 1),
    (karpenter("a100", 40960), "40GB", 39.5, 1),
    (karpenter("a100", 81920), "80GB", 79.2, 1),
    (karpenter("l40s", 45776, "eks.amazonaws.com"), "L40S", 44.4, 1),
    (karpenter("l4", 5722), "L4", 4.8, 1),
    (karpenter("x900", 65536), "X900", 59.2, 1),
    (bare({"karpenter.azure.com/sku-gpu-name": "T4"}), "T4", 14.6, 1),
    (bare({TYPE: "g6f.2xlarge"}), "L4-6Q", 5.4, 1),
    (bare({TYPE: "g5.12xlarge"}, 4), "A10G", 22.1, 4),
    (bare({TYPE: "g5.xlarge"}, 4), "A10G-SHARED", 5.5, 1),
    (bare({TYPE: "p4de.24xlarge"}, 8), "80GB", 79.2, 8),
    (bare({TYPE: "p5.48xlarge"}, 16, "nvidia.com/mig-3g.40gb"), "HBM3-MIG-3g.40gb", 39.0, 1),
    (bare({"beta.kubernetes.io/instance-type": "a2-ultragpu-2g"}, 2), "80GB", 79.2, 2),
    (bare({TYPE: "Standard_NC80adis_H100_v5"}, 2), "H100-NVL", 92.6, 2),
    (bare({TYPE: "Standard_NV72ads_A10_v5"}, 2), "A10-24Q", 21.6, 2),
    (bare({TYPE: "BM.GPU.L40S.4"}, 4), "L40S", 44.4, 4),
    (amd(MI300X), "MI300X", 190.4, 8),
    (amd({"beta.amd.com/gpu.device-id.740f": "2"}, 2), "MI210", 63.2, 2),
    (amd({"beta.amd.com/gpu.vram.16G": "1"}, 1), "AMD-GPU", 15.5, 1),
    (amd({"amd.com/gpu.product-name": "AMD_Instinct_MI325X"}), "MI325X", 254.1, 8),
    (amd({TYPE: "Standard_ND96isr_MI300X_v5"}), "MI300X", 190.4, 8),
    (amd(MI300X | {"amd.com/compute-memory-partition": "cpx_nps4"}, 64), "CPX", 23.5, 1),
    (amd(MI300X | {"amd.com/gpu.cu-count": "152"}, 2), "DPX", 95.0, 1),
    (amd(MI300X, 8, "amd.com/cpx_nps1"), "CPX", 23.5, 1),
    (unified("120Gi", "118Gi"), "GB10", 105, 1),
    (unified("120Gi", "90Gi"), "GB10", 90, 1),
]


@pytest.mark.parametrize(("described", "product", "gib", "max_gpus"), NODES)
def test_a_node_gives_its_gpu_whatever_labels_it(described, product, gib, max_gpus):
    [pool] = find_pools([described], declare())
    assert pool.product.endswith(product)
    assert (pool.memory_bytes / GIB, pool.max_gpus) == (pytest.approx(gib, abs=0.06), max_gpus)
    assert pool.basis
    assert schedulable(pool, described)
    assert find_pools([described], declare({"gpu.products": [pool.product]})) == [pool]


def test_a_pod_can_land_only_on_nodes_of_its_own_pool():
    nodes = [row[0] for row in NODES]
    alone = [find_pools([one], declare())[0] for one in nodes]
    for pool in find_pools(nodes, declare()):
        for one, own in zip(nodes, alone, strict=True):
            same = (own.node_labels, own.resource_name) == (pool.node_labels, pool.resource_name)
            assert schedulable(pool, one) == node_in_pool(one, pool) == same, (pool, one)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.data(), st.sampled_from([None, ["L4"], ["MI300X", "B200"], ["typo"]]))
def test_nothing_depends_on_the_order_of_nodes(data, products):
    rows = data.draw(st.lists(st.tuples(st.sampled_from(NODES), st.sampled_from([0, 0, 1, 2]))))
    nodes = [
        row[0]
        | {"metadata": row[0]["metadata"] | {"name": f"n{index}"}}
        | {"spec": {"taints": [{"key": f"team{team}", "effect": "NoSchedule"}] if team else []}}
        for index, (row, team) in enumerate(rows)
    ]
    spec = declare({"gpu.products": products})

    def outcome(ordered):
        try:
            return find_pools(ordered, spec), explain_exclusions(ordered, spec)
        except Refusal as refusal:
            return refusal.message

    assert outcome(nodes) == outcome(data.draw(st.permutations(nodes)))


@pytest.mark.parametrize("labels", [{TYPE: "g6.xlarge"}, {GKE: "nvidia-l4"}])
def test_a_pool_stays_the_same_from_no_node_until_feature_discovery_has_run(labels):
    stages = [[], [node(None, labels=labels, offers={})], [bare(labels)], [node(labels=labels)]]
    pools = [find_pools(nodes, declare({"gpu.products": ["L4"]}))[0] for nodes in stages]
    assert [pool.awaited for pool in pools] == [True, True, False, False]
    for pool in pools:
        assert (pool.node_labels, pool.memory_bytes) == (
            pools[0].node_labels,
            pools[0].memory_bytes,
        )
        assert schedulable(pool, bare(labels))
        assert schedulable(pool, node(labels=labels))


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("L4", bare({TYPE: "g6.12xlarge"}), True),
        ("L4", bare({TYPE: "g6f.large"}), False),
        ("L4", bare({TYPE: "g6e.xlarge"}), False),
        ("L4", bare({GKE: "nvidia-l4", TYPE: "g2-standard-4", **SHARED_BY_TWO}), False),
        ("L4", node("NVIDIA-L4-SHARED", labels={TYPE: "g6.xlarge"}), False),
        ("L4", bare({}), False),
        ("A100-80GB", bare({TYPE: "Standard_NC24ads_A100_v4"}), True),
        ("A100-80GB", bare({TYPE: "p4d.24xlarge"}), False),
        ("H100", bare({TYPE: "Standard_NC40ads_H100_v5"}), False),
        ("H100", bare({GKE: "nvidia-h100-80gb", PARTITION: "3g.40gb"}), False),
        ("H100-MIG-3g.40gb", bare({GKE: "nvidia-h100-80gb", PARTITION: "3g.40gb"}), True),
        ("H100-MIG-3g.40gb", bare({TYPE: "p5.48xlarge"}), False),
        ("MI300X", amd({TYPE: "BM.GPU.MI300X.8"}), True),
        ("MI300X", amd(MI300X | {"amd.com/compute-memory-partition": "cpx_nps4"}), False),
    ],
)
def test_a_pool_without_nodes_asks_for_its_card_and_no_other(name, template, expected):
    [pool] = find_pools([], declare({"gpu.products": [name]}))
    assert schedulable(pool, template) == expected


@pytest.mark.parametrize(
    ("selector", "gib"),
    [({TYPE: "L4-1-24G"}, 22.03), ({GKE: "nvidia-l4", **SHARED_BY_TWO}, 11.01)],
)
def test_the_node_selector_describes_a_node_that_is_yet_to_come(selector, gib):
    [pool] = find_pools([], declare({"gpu.products": ["L4"], "podTemplate.nodeSelector": selector}))
    assert pool.memory_bytes / GIB == pytest.approx(gib, abs=0.01)
    assert schedulable(pool, bare(selector))


@pytest.mark.parametrize(
    ("products", "awaited"), [(["H100", "L4"], []), (["L4", "H100"], ["NVIDIA-H100-80GB-HBM3"])]
)
def test_a_card_without_nodes_is_never_preferred_to_one_that_has_some(products, awaited):
    pools = find_pools([node()], declare({"gpu.products": products}))
    assert [pool.product for pool in pools if pool.awaited] == awaited


def test_under_mps_the_pod_gets_a_share_and_vllm_still_counts_the_whole_card():
    labels = {f"{GPU}.replicas": "2", f"{GPU}.sharing-strategy": "mps"}
    [pool] = find_pools([node("NVIDIA-L4-SHARED", labels=labels)], declare())
    assert pool.memory_bytes == pool.device_memory_bytes // 2
    assert pool.bandwidth_bytes_per_second == 150 * 10**9


def test_unified_memory_is_the_nodes_memory():
    [pool] = find_pools([unified("120Gi", "118Gi")], declare())
    assert (pool.unified_memory, pool.device_memory_bytes) == (True, 120 * GIB)


@pytest.mark.parametrize(
    ("name", "resource", "labels"),
    [
        ("H100", "nvidia.com/mig-3g.40gb", {TYPE: "p5.48xlarge"}),
        ("MI300X", "amd.com/cpx_nps4", MI300X),
    ],
)
def test_a_resource_that_names_a_part_plans_that_part_before_its_node_exists(
    name, resource, labels
):
    spec = declare({"gpu.products": [name], "gpu.resourceName": resource})
    coming = bare(labels, 8, resource)
    [awaited], [present] = find_pools([], spec), find_pools([coming], spec)
    assert (awaited.sliced, awaited.memory_bytes) == (True, present.memory_bytes)
    assert schedulable(awaited, coming)
