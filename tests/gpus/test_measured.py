import pytest

from agent.rig import seen_gpu, seen_report, unlabelled_node
from samples import gpu_node, resource_with
from ullage.api.gpu_report import Gpu
from ullage.api.refusal import Refusal
from ullage.api.units import MIB
from ullage.gpus.measured import with_measurements
from ullage.gpus.nodes import find_pools, node_in_pool
from ullage.gpus.table import less_driver_memory

GPU, TYPE = "nvidia.com/gpu", "node.kubernetes.io/instance-type"
L4, L4_BYTES = seen_gpu(), (23034 - 470) * MIB
NEW = seen_gpu(name="NVIDIA X900", total_mib=70000, reserved_mib=600)
SLICED = [
    seen_gpu(name="NVIDIA A100-SXM4-40GB", partitioned=True),
    seen_gpu(name="NVIDIA A100-SXM4-40GB MIG 3g.20gb", total_mib=20096, slice=0),
]
SLICE = ("NVIDIA-A100-SXM4-40GB-MIG-3g.20gb", (20096 - 256) * MIB, 1)


def pools(nodes, gpus_by_node, **changes):
    reports = {name: seen_report(*gpus) for name, gpus in gpus_by_node.items()}
    return find_pools(with_measurements(nodes, reports), resource_with(**changes).spec)


@pytest.mark.parametrize(
    ("resources", "gpus", "expected"),
    [
        ({GPU: "2"}, [L4, L4], ("NVIDIA-L4", L4_BYTES, 2)),
        ({GPU: "1"}, [NEW], ("NVIDIA-X900", 69400 * MIB, 1)),
        ({GPU: "4"}, [L4], ("NVIDIA-L4-SHARED", L4_BYTES // 4, 1)),
        ({GPU: "2"}, [L4, Gpu(index=1, state="Lost")], ("NVIDIA-L4", L4_BYTES, 2)),
        ({GPU: "1"}, SLICED, SLICE),
        ({"nvidia.com/mig-3g.20gb": "1"}, [NEW, *SLICED], SLICE),
        (
            {GPU: "1"},
            [seen_gpu(name="NVIDIA X900", total_mib=70000, reserved_mib=None)],
            ("NVIDIA-X900", less_driver_memory(70000 * MIB), 1),
        ),
    ],
)
def test_an_unlabelled_node_gets_the_size_that_its_agent_reads(resources, gpus, expected):
    node = unlabelled_node("a", resources)
    (pool,) = pools([node], {"a": gpus})
    assert (pool.product, pool.memory_bytes, pool.max_gpus) == expected
    assert "agent" in pool.basis
    assert node_in_pool(node, pool)
    assert not node_in_pool(unlabelled_node("b", resources), pool)


def test_labels_that_give_a_size_win():
    node = gpu_node("L40S", name="a", labels={"kubernetes.io/hostname": "a"})
    assert pools([node], {"a": [L4]}) == pools([node], {})


def test_a_measured_node_joins_the_labelled_ones_with_its_card():
    nodes = [gpu_node("L4"), unlabelled_node("a"), unlabelled_node("b")]
    l4, other = pools(nodes, {"a": [L4], "b": [NEW]})
    assert [node_in_pool(node, l4) for node in nodes] == [True, True, False]
    assert [node_in_pool(node, other) for node in nodes] == [False, False, True]


@pytest.mark.parametrize(
    ("type_", "second", "finds_successors"),
    [
        ("gpu.large", [L4], True),
        ("gpu.large", [NEW], False),
        ("gpu.large", [], False),
        ("k3s", [L4], False),
    ],
)
def test_an_instance_type_pins_only_when_all_its_nodes_are_alike(type_, second, finds_successors):
    nodes = [unlabelled_node(name, labels={TYPE: type_}) for name in "abc"]
    pool = pools(nodes[:2], {"a": [L4], "b": second})[0]
    assert [node_in_pool(node, pool) for node in nodes] == [True, second == [L4], finds_successors]


def test_a_node_with_unlike_cards_needs_a_stated_size():
    nodes, gpus = [unlabelled_node("a", {GPU: "2"})], {"a": [L4, NEW]}
    with pytest.raises(Refusal, match="several kinds of GPU"):
        pools(nodes, gpus)
    assert pools(nodes, gpus, gpu={"memory": "20Gi"})[0].memory_bytes == 20480 * MIB
