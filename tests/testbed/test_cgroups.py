import pytest

from testbed.errors import TestbedError
from testbed.node.cgroups import UNIFIED, parent_cgroups


def version_2(root, delegated_by_folder):
    (root / "cgroup.controllers").touch()
    for folder, delegated in delegated_by_folder.items():
        (root / folder).mkdir(exist_ok=True)
        (root / folder / "cgroup.subtree_control").write_text(delegated)


def test_on_version_1_the_node_stays_inside_the_callers_cgroups(tmp_path):
    for folder in ("memory/job", "cpu,cpuacct", "systemd/job"):
        (tmp_path / folder).mkdir(parents=True)
    own = "4:rdma:/\n3:memory:/job\n2:cpu,cpuacct:/docker/1\n1:name=systemd:/job\n0::/job\n"
    assert parent_cgroups(own, tmp_path) == {
        "memory": tmp_path / "memory/job",
        "cpu,cpuacct": tmp_path / "cpu,cpuacct",
        "name=systemd": tmp_path / "systemd/job",
    }


def test_on_version_2_the_node_goes_under_the_nearest_cgroup_that_delegates(tmp_path):
    everything = "cpu memory pids"
    version_2(tmp_path, {".": everything, "a": everything, "a/b": "pids", "a/b/shell": ""})
    assert parent_cgroups("0::/a/b/shell\n", tmp_path) == {UNIFIED: tmp_path / "a"}


def test_on_version_2_without_delegation_the_error_offers_kind(tmp_path):
    version_2(tmp_path, {".": ""})
    with pytest.raises(TestbedError, match="ULLAGE_CLUSTER=kind"):
        parent_cgroups("0::/\n", tmp_path)
