"""What the demo decides without a cluster."""

import pytest

from demo import __main__ as demo
from demo.pacing import slowing_limit_millicores
from scenario import engines
from testbed.errors import TestbedError

IMAGE, VERSION = "ULLAGE_VLLM_IMAGE", "ULLAGE_VLLM_VERSION"


@pytest.fixture
def settings(monkeypatch, tmp_path):
    def choose(cluster, variables):
        for name in (IMAGE, VERSION, "ULLAGE_VLLM_EXECUTABLE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {"ULLAGE_CACHE_DIR": str(tmp_path), **variables}.items():
            monkeypatch.setenv(name, value)
        for module in (engines, demo):
            monkeypatch.setattr(module, "cluster_kind", lambda use_kubeconfig: cluster)

    return choose


@pytest.mark.parametrize(
    ("cluster", "variables", "complaint"),
    [
        ("local", {IMAGE: "vllm-cpu:v0.33.0"}, "ULLAGE_CLUSTER=kind"),
        ("kind", {IMAGE: "vllm-cpu:latest"}, "Set ULLAGE_VLLM_VERSION"),
        ("kind", {IMAGE: "vllm-cpu:v0.17.0"}, "run on vLLM 0.33.0"),
        ("kind", {IMAGE: "vllm-cpu:latest", VERSION: "0.17.0"}, "run on vLLM 0.33.0"),
        ("local", {VERSION: "0.17.0"}, "run on vLLM 0.33.0"),
        ("local", {"ULLAGE_VLLM_EXECUTABLE": "vllm"}, "Pods cannot run"),
    ],
)
def test_the_demo_refuses_a_setting_that_cannot_work_before_it_starts_a_cluster(
    settings, monkeypatch, cluster, variables, complaint
):
    settings(cluster, variables)
    monkeypatch.setattr(demo, "open_cluster", lambda *_, **__: pytest.fail("a cluster was started"))
    with pytest.raises(TestbedError, match=complaint):
        demo.run("vllm-cpu", keep=False)


@pytest.mark.parametrize("variables", [{IMAGE: "a:v0.35.0"}, {IMAGE: "a", VERSION: "0.35.0"}])
def test_a_ready_image_has_its_version_from_the_setting_or_its_tag(settings, variables):
    settings("kind", variables)
    assert engines.ready_image() == (variables[IMAGE], "0.35.0")


@pytest.mark.parametrize("tokens_per_second", [8, 14, 22])
def test_a_slow_host_is_not_slowed(tokens_per_second):
    assert slowing_limit_millicores(450 / tokens_per_second) is None


@pytest.mark.parametrize("tokens_per_second", [23, 40, 200, 1000])
def test_a_fast_host_is_slowed_until_the_answer_takes_half_a_minute(tokens_per_second):
    seconds = 450 / tokens_per_second
    assert seconds * 1000 / slowing_limit_millicores(seconds) == pytest.approx(30, rel=0.1)
