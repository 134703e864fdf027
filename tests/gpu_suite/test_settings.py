import pytest

from gpu_suite.settings import declared_spec, kubeconfig, named_file
from testbed import errors


@pytest.mark.parametrize("environment", [{}, {"KUBECONFIG": ""}])
def test_no_cluster_is_used_unasked(environment):
    with pytest.raises(errors.TestbedError, match="Set KUBECONFIG"):
        kubeconfig(environment)


def test_a_named_file_must_exist(tmp_path):
    assert named_file({}, "FILE") is None
    assert str(named_file({"FILE": __file__}, "FILE")) == __file__
    with pytest.raises(errors.TestbedError, match=r"FILE is .* not a file"):
        named_file({"FILE": str(tmp_path / "missing")}, "FILE")


def test_every_setting_reaches_a_spec_of_one_replica_and_the_token_does_not():
    environment = {
        "ULLAGE_GPU_MODEL": "org/model",
        "ULLAGE_GPU_CONTEXT": "4096",
        "ULLAGE_GPU_PRODUCT": "L4",
        "ULLAGE_GPU_COUNT": "2",
        "ULLAGE_GPU_ENGINE_VERSION": "0.35.0",
        "ULLAGE_GPU_HF_TOKEN": "hf_secret",
        "ULLAGE_GPU_SPEC": "{gpu: {reservePercent: 5}, replicas: 3, autoscaling: {maxReplicas: 9}}",
    }
    assert declared_spec(environment) == {
        "model": {"id": "org/model", "tokenSecretRef": {"name": "hub-token"}},
        "context": {"maxTokens": 4096, "typicalTokens": 1024},
        "gpu": {"products": ["L4"], "count": 2, "reservePercent": 5},
        "engine": {"version": "0.35.0"},
        "replicas": 1,
        "remediation": {"enabled": False},
    }


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ULLAGE_GPU_CONTEXT", "8k", "ULLAGE_GPU_CONTEXT is '8k'"),
        ("ULLAGE_GPU_COUNT", "0", "above zero"),
        ("ULLAGE_GPU_ENGINE_VERSION", "latest", "engine.version"),
        ("ULLAGE_GPU_SPEC", "{open", "YAML or JSON"),
        ("ULLAGE_GPU_SPEC", "[1]", "YAML or JSON"),
        ("ULLAGE_GPU_SPEC", "{gpus: {count: 1}}", "gpus"),
    ],
)
def test_a_bad_setting_is_named(name, value, message):
    with pytest.raises(errors.TestbedError, match=message):
        declared_spec({name: value})
