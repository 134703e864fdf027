import pytest

from sizing.declarations import declare, node
from ullage.api.refusal import Refusal
from ullage.api.units import GIB, MIB
from ullage.gpus.nodes import explain_exclusions, find_pools, node_in_pool

GPU = "nvidia.com/gpu"
SLICE = "nvidia.com/mig-3g.40gb"
TYPE = "node.kubernetes.io/instance-type"
REQUIRED = "podTemplate.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"
TEAM_TAINT = {"key": "team", "value": "a", "effect": "NoSchedule"}


def pools(nodes, fields=None):
    return find_pools(nodes, declare(fields))


def refusal(nodes, fields=None):
    with pytest.raises(Refusal) as caught:
        pools(nodes, fields)
    assert caught.value.reason == "NoGpuNodes"
    return caught.value.message


def counts(one_node, fields=None):
    try:
        return bool(pools([one_node], fields))
    except Refusal:
        return False


def test_the_memory_label_is_for_one_gpu_and_overstates_what_cuda_sees():
    [pool] = pools([node(count=4)])
    assert (round(pool.memory_bytes / GIB, 2), pool.max_gpus) == (22.03, 4)


def test_pools_are_told_apart_whatever_the_order_of_nodes():
    nodes = [
        node(name="a"),
        node(name="b", count=4),
        node(name="c", memory=12000),
        node("NVIDIA-L40S", 46068, name="d"),
        node("NVIDIA-L4-SHARED", name="e", labels={f"{GPU}.replicas": "2"}),
        node(None, name="cpu", offers={"cpu": "4"}),
    ]
    found = pools(nodes)
    assert found == pools(nodes[::-1])
    members = ["".join(n["metadata"]["name"] for n in nodes if node_in_pool(n, p)) for p in found]
    assert dict(zip(members, (pool.max_gpus for pool in found), strict=True)) == {
        "ab": 4,
        "c": 1,
        "d": 1,
        "e": 1,
    }


@pytest.mark.parametrize(
    ("described", "fields", "resource", "gib", "shared"),
    [
        (node("NVIDIA-L4-SHARED", labels={f"{GPU}.replicas": "2"}), {}, GPU, 11.0, True),
        (node("NVIDIA-L4-SHARED", offers={GPU: "4"}), {}, GPU, 5.5, True),
        (node("NVIDIA-L4-SHARED"), {"gpu.memory": "8Gi"}, GPU, 8, True),
        (
            node(labels={f"{GPU}.replicas": "2"}, offers={GPU: "0", f"{GPU}.shared": "2"}),
            {},
            f"{GPU}.shared",
            11.0,
            True,
        ),
        (node(offers={"a.io/gpu": "2"}), {"gpu.resourceName": "a.io/gpu"}, "a.io/gpu", 11.0, True),
        (node("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", 4864, 7), {}, GPU, 4.5, False),
        (
            node(
                "NVIDIA-H100-80GB-HBM3",
                81559,
                labels={f"{SLICE}.product": "H100-MIG-3g.40gb", f"{SLICE}.memory": "40320"},
                offers={GPU: "0", SLICE: "2"},
            ),
            {},
            SLICE,
            39.1,
            False,
        ),
    ],
)
def test_a_share_or_slice_is_never_a_whole_card(described, fields, resource, gib, shared):
    [pool] = pools([described], fields)
    assert (pool.resource_name, round(pool.memory_bytes / GIB, 1)) == (resource, gib)
    assert (pool.shared, pool.max_gpus) == (shared, 1)


@pytest.mark.parametrize("memory", [23034 * MIB, None, "lots"])
def test_a_memory_label_in_bytes_missing_or_garbled_still_gives_the_card(memory):
    assert pools([node(memory=memory)])[0].memory_bytes == pools([node()])[0].memory_bytes


@pytest.mark.parametrize(
    ("taint", "toleration", "expected"),
    [
        ({"key": GPU, "value": "present", "effect": "NoSchedule"}, None, True),
        ({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}, None, True),
        (TEAM_TAINT | {"effect": "PreferNoSchedule"}, None, True),
        (TEAM_TAINT, None, False),
        (TEAM_TAINT, {"key": "team", "value": "a"}, True),
        (TEAM_TAINT, {"key": "team", "value": "b"}, False),
        (TEAM_TAINT, {"operator": "Exists"}, True),
        (TEAM_TAINT, {"key": "team", "operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_taints_repel_as_they_do_for_the_scheduler(taint, toleration, expected):
    fields = {"podTemplate.tolerations": toleration and [toleration]}
    assert counts(node(taints=[taint]), fields) == expected


@pytest.mark.parametrize(
    ("key", "operator", "values", "expected"),
    [
        ("zone", "In", ["a", "b"], True),
        ("zone", "NotIn", ["a"], False),
        ("rack", "NotIn", ["a"], True),
        ("rack", "Exists", None, False),
        ("rack", "DoesNotExist", None, True),
        (f"{GPU}.memory", "Gt", ["20000"], True),
        (f"{GPU}.memory", "Lt", ["20000"], False),
        ("zone", "Gt", ["1"], False),
    ],
)
def test_required_affinity_is_honoured(key, operator, values, expected):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
    fields = {REQUIRED: {"nodeSelectorTerms": [{}, term]}}
    assert counts(node(labels={"zone": "a"}), fields) == expected


@pytest.mark.parametrize(
    ("nodes", "fields", "words"),
    [
        ([], {}, "0 nodes seen"),
        ([node(None, offers={"cpu": "4"})], {}, "1 node seen"),
        ([node(None)], {}, "set gpu.memory"),
        ([node(offers={GPU: "0"})], {}, "device plugin"),
        ([node(taints=[TEAM_TAINT])], {}, "team=a:NoSchedule"),
        ([node()], {"podTemplate.nodeSelector": {"zone": "a"}}, "no label zone=a"),
        ([node()], {"gpu.products": ["H10O"]}, "NVIDIA-L4 is not in gpu.products"),
        ([], {"gpu.products": ["H1000"]}, "Did you mean H100"),
        ([], {"gpu.products": ["A100"]}, "could be any of"),
        ([], {"gpu.products": ["L4"], "gpu.resourceName": f"{GPU}.shared"}, "Set gpu.memory"),
        ([node(None, labels={TYPE: "g5.xlarge"}, offers={})], {}, "still starting"),
        ([node(None, labels={TYPE: "p4d.24xlarge"}, count=56)], {}, "MIG slices or shares"),
        ([node(None, offers={"amd.com/gpu": "8"})], {}, "AMD's node labeller"),
        ([node(None, labels={"karpenter.azure.com/sku-gpu-name": "A100"})], {}, "set gpu.memory"),
        (
            [],
            {"gpu.products": ["L4"], "podTemplate.nodeSelector": {TYPE: "g5.xlarge"}},
            "asks for NVIDIA-A10G",
        ),
        ([node()], {"gpu.resourceName": SLICE}, "is not the gpu.resourceName"),
        ([node("NVIDIA-L4-SHARED")], {}, "by how many pods"),
        ([node("A100-MIG-INVALID")], {}, "MIG configuration is invalid"),
        ([node(taints=[TEAM_TAINT])], {"gpu.products": ["L4"], "gpu.memory": "22Gi"}, "taint"),
    ],
)
def test_the_refusal_says_why_the_nodes_do_not_count(nodes, fields, words):
    assert words in refusal(nodes, fields)


def test_the_refusal_is_short_and_stable_on_a_large_cluster():
    nodes = [node(name=f"n{i}", taints=[TEAM_TAINT | {"value": str(i % 50)}]) for i in range(500)]
    assert refusal(nodes) == refusal(nodes[::-1])
    assert len(refusal(nodes)) < 1000


@pytest.mark.parametrize("products", [None, ["L4"]])
def test_stated_memory_plans_an_unlabelled_node_without_pinning_to_a_label(products):
    unlabelled = node(None, count=2)
    [pool] = pools([unlabelled], {"gpu.memory": "20Gi", "gpu.products": products})
    assert (pool.memory_bytes, pool.max_gpus) == (20 * GIB, 2)
    assert node_in_pool(unlabelled, pool)


def test_a_product_with_stated_memory_is_planned_before_its_first_node_exists():
    [pool] = pools([], {"gpu.memory": "22Gi", "gpu.products": ["l4"]})
    assert node_in_pool(node(), pool)
    assert not node_in_pool(node("NVIDIA-L40S"), pool)


def test_nodes_that_were_passed_over_are_explained_beside_a_plan():
    nodes = [
        node(name="used"),
        node(name="b", taints=[TEAM_TAINT]),
        node(name="a", taints=[TEAM_TAINT]),
        node(None, name="joining"),
        node(None, name="cpu", offers={"cpu": "4"}),
    ]
    unsized, tainted = explain_exclusions(nodes, declare())
    assert unsized.startswith("Node joining: no label gives the memory")
    assert tainted.startswith("Node a and 1 other: the taint team=a:NoSchedule")
    assert explain_exclusions([node()], declare()) == []
