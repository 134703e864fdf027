"""Nodes from real clusters, through the command line."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from scenario.llm import llm_manifest
from sizing.declarations import QWEN_SMALL, public_data
from ullage.api.units import MIB
from ullage.cli.app import app

GPU = "nvidia.com/gpu"
# The resource, the MiB that its source says one GPU has, and whether it is shared.
EXPECTED = {
    "amd-mi300x-aks": ("amd.com/gpu", 195584, False),
    "gfd-a100-40gb": (GPU, 40537, False),
    "gfd-h100": (GPU, 81559, False),
    "gfd-l4": (GPU, 23034, False),
    "gke-t4-no-gfd": (GPU, 15360, False),
    "karpenter-t4": (GPU, 15360, False),
    "mig-mixed-h100": ("nvidia.com/mig-1g.10gb", 9984, False),
    "mps-t4": (GPU, 3840, True),
    "timeslice-a10g": (GPU, 11514, True),
    "timeslice-t4-memory-in-bytes": (GPU, 1920, True),
}


def planned_gpu(name, *arguments):
    nodes = str(public_data(f"nodes/{name}.yaml"))
    result = CliRunner().invoke(app, ["plan", *arguments, "--nodes", nodes, "-o", "json"])
    assert result.exit_code in (0, 1), result.output
    return json.loads(result.stdout)["gpu"]


def assert_gives(gpu, resource, mib, shared):
    assert (gpu["resourceName"], gpu["shared"]) == (resource, shared)
    assert 0.96 * mib < gpu["memoryBytes"] / MIB < mib


@pytest.mark.parametrize("name", EXPECTED)
def test_a_node_gives_a_little_less_than_its_source_says(name):
    assert_gives(planned_gpu(name, QWEN_SMALL), *EXPECTED[name])


@pytest.mark.parametrize(("profile", "mib"), [("2g.20gb", 20096), ("3g.40gb", 40320)])
def test_each_slice_of_a_mixed_node_can_be_named(profile, mib):
    gpu = planned_gpu("mig-mixed-h100", QWEN_SMALL, "--gpu", f"H100-MIG-{profile}")
    assert_gives(gpu, f"nvidia.com/mig-{profile}", mib, False)


def test_the_instance_type_is_enough_once_the_nodes_taint_is_tolerated(tmp_path):
    spec = {
        "model": {"id": QWEN_SMALL},
        "context": {"maxTokens": 4096},
        "podTemplate": {"tolerations": [{"key": "tritonOnly", "operator": "Exists"}]},
    }
    manifest = tmp_path / "chat.yaml"
    manifest.write_text(yaml.safe_dump(llm_manifest("chat", spec)))
    assert_gives(planned_gpu("eks-g5-instance-type-only", "-f", str(manifest)), GPU, 23028, False)


def test_unified_memory_leaves_the_system_its_part():
    gpu = planned_gpu("unified-gb10", QWEN_SMALL)
    assert gpu["deviceMemoryBytes"] // MIB == 122564
    assert 0.8 < gpu["memoryBytes"] / gpu["deviceMemoryBytes"] < 0.9
