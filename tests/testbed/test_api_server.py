"""The parts of the test bed that need no more than a real API server."""

from unittest.mock import ANY

import pytest

from testbed.client import Client
from testbed.cluster import open_cluster
from testbed.errors import TestbedError
from testbed.waiting import wait_until

pytestmark = pytest.mark.integration


@pytest.fixture
def foreign(empty_plane, monkeypatch):
    monkeypatch.delenv("ULLAGE_CLUSTER", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(empty_plane.kubeconfig))
    with open_cluster() as cluster:
        yield cluster
        empty_plane.delete_all("nodes")


def node(name, labels=None, capacity=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {"pool": "plain"}},
        "spec": spec,
        "status": {
            "capacity": {"cpu": "2", **(capacity or {})},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def add_nodes(cluster, *nodes):
    cluster.apply(*nodes)
    cluster.kubectl("taint", "nodes", "--all", "node.kubernetes.io/not-ready-")


def test_only_the_named_controllers_run(empty_plane):
    empty_plane.kubectl("create", "job", "once", "--image=web")
    empty_plane.kubectl("create", "deployment", "web", "--image=web")
    pods = wait_until("a pod", lambda: empty_plane.get_all("pods"))
    assert [pod["metadata"]["labels"] for pod in pods] == [{"app": "web", "pod-template-hash": ANY}]
    assert empty_plane.get("job", "once")["status"] == {}


def test_calls_over_http_give_what_kubectl_gives(empty_plane):
    """The scenarios run on both: over HTTP in these tests, and by kubectl on a whole cluster."""
    kubectl = Client(empty_plane.kubeconfig)
    metadata = {"name": "both", "labels": {"by": "both"}}
    empty_plane.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    patched = kubectl.patch("cm", "both", {"data": {"key": "value"}})
    assert patched["data"] == {"key": "value"}
    for client in (kubectl, empty_plane):
        assert client.get("cm", "both") == client.get("configmap", "both", "default") == patched
        assert client.get_all("cm,services", labels="by=both") == [patched]
        assert client.get_all("configmaps", "default", fields="metadata.name=other") == []
        with pytest.raises(TestbedError, match='"other" not found'):
            client.get("cm", "other")


def test_a_service_account_has_only_the_rights_it_was_given(empty_plane):
    empty_plane.kubectl("create", "serviceaccount", "reader")
    reader = Client(empty_plane.kubeconfig_for("default", "reader"))
    assert "Forbidden" in reader.kubectl("get", "pods", check=False)


def test_the_users_kubeconfig_is_never_written(empty_plane, foreign):
    before = empty_plane.kubeconfig.read_bytes()
    foreign.kubectl("config", "set-context", "--current", "--namespace=other")
    assert empty_plane.kubeconfig.read_bytes() == before
    assert (foreign.kind, foreign.disposable) == ("foreign", False)


def test_a_kubeconfig_that_is_not_there_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("ULLAGE_CLUSTER", raising=False)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    with pytest.raises(TestbedError, match="absent leads to no cluster"), open_cluster():
        pass


def test_a_foreign_cluster_asks_for_a_registry(foreign, tmp_path, monkeypatch):
    monkeypatch.delenv("ULLAGE_E2E_REGISTRY", raising=False)
    with pytest.raises(TestbedError, match="ULLAGE_E2E_REGISTRY"):
        foreign.provide_image("ullage", tmp_path)


def test_fake_gpus_nest_and_leave_the_node_as_it_was(foreign):
    def state():
        found = foreign.get("node", "plain")
        return found["metadata"]["labels"], found["metadata"]["annotations"], found["status"]

    add_nodes(foreign, node("plain"))
    plain = state()
    with foreign.fake_gpu_node(count=4):
        outer = state()
        with foreign.fake_gpu_node(product="NVIDIA-L40S", count=1):
            labels, _, status = state()
            assert labels["nvidia.com/gpu.product"] == "NVIDIA-L40S"
            assert status["allocatable"]["nvidia.com/gpu"] == "1"
        assert state() == outer
    assert state() == plain


def test_real_gpus_and_unschedulable_nodes_are_never_faked(foreign):
    add_nodes(
        foreign,
        node("labelled", labels={"nvidia.com/gpu.product": "NVIDIA-L4"}),
        node("unlabelled", capacity={"nvidia.com/gpu": "1"}),
        node("cordoned", unschedulable=True),
        node("tainted", taints=[{"key": "infra", "effect": "NoSchedule"}]),
    )
    with pytest.raises(TestbedError, match="No node can pose"), foreign.fake_gpu_node():
        pass
