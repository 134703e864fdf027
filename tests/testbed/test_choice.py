import pytest

from testbed.backends.choice import choose_cluster
from testbed.errors import TestbedError

NOT_ROOT = {"local": "it needs root"}
NOTHING = {**NOT_ROOT, "kind": "it needs Docker"}


@pytest.mark.parametrize(
    ("environment", "use_kubeconfig", "obstacles", "chosen"),
    [
        ({}, True, {}, "local"),
        ({}, True, NOT_ROOT, "kind"),
        ({"KUBECONFIG": "/a"}, True, NOTHING, "foreign"),
        ({"KUBECONFIG": "/a"}, False, {}, "local"),
        ({"KUBECONFIG": "", "ULLAGE_CLUSTER": ""}, True, {}, "local"),
        ({"ULLAGE_CLUSTER": "kind"}, True, {}, "kind"),
        ({"ULLAGE_CLUSTER": "local", "KUBECONFIG": "/a"}, True, {}, "local"),
    ],
)
def test_the_cluster_follows_the_settings_and_the_machine(
    environment, use_kubeconfig, obstacles, chosen
):
    assert choose_cluster(environment, use_kubeconfig, obstacles.get) == chosen


@pytest.mark.parametrize(
    ("environment", "obstacles", "message"),
    [
        ({}, NOTHING, r"(?s)needs root.*needs Docker.*ullage plan"),
        ({"ULLAGE_CLUSTER": "local"}, NOT_ROOT, r"(?s)needs root.*ULLAGE_CLUSTER=local"),
        ({"ULLAGE_CLUSTER": "minikube"}, {}, "local or kind"),
    ],
)
def test_a_refusal_says_what_is_missing(environment, obstacles, message):
    with pytest.raises(TestbedError, match=message):
        choose_cluster(environment, True, obstacles.get)


def test_docker_is_not_asked_when_the_local_node_can_run():
    asked = []
    choose_cluster({}, True, asked.append)
    assert asked == ["local"]
