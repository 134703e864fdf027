import pytest
import yaml

from integration.harness import CHART, OperatorProcess, Space, chart_objects, may
from testbed.errors import TestbedError

PEM = "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n"


def test_the_operator_can_neither_read_secrets_nor_write_a_spec(plane):
    assert may(plane, "list", "llmdeployments")
    assert not any(may(plane, verb, "secrets") for verb in ("get", "list", "watch"))
    assert not any(may(plane, verb, "llmdeployments") for verb in ("patch", "update", "delete"))
    assert not may(plane, "create", "pods")


@pytest.mark.parametrize(
    "value",
    ["imgae.tag=1", "hub.endpoint=mirror", "hub.proxy=http://me:secret@proxy", "hub.caBundle=x"],
)
def test_the_values_schema_refuses_a_mistake(value):
    with pytest.raises(TestbedError, match="schema"):
        chart_objects("--set", value)


def test_a_release_for_one_namespace_serves_only_that_and_passes_on_the_hub_settings(
    plane, bare_space, no_operator, tmp_path
):
    name, elsewhere = bare_space.name, Space(plane, "elsewhere")
    (tmp_path / "ca.pem").write_text(PEM)
    hub = {"endpoint": "https://hub.example", "proxy": "http://proxy.example", "noProxy": "a,b"}
    values = {"watchNamespace": name, "hub": hub | {"caBundle": PEM}}
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    plane.helm(
        "install", "ullage", CHART, "-n", name, "--skip-crds", "-f", tmp_path / "values.yaml"
    )
    assert not may(plane, "list", "pods", f"{name}:ullage", "elsewhere")

    template = plane.get("deployment", "ullage", name)["spec"]["template"]
    assert template["metadata"]["annotations"]["ullage.dev/ca-bundle"] == PEM
    _, *flags = template["spec"]["containers"][0]["args"]
    flags = [f.replace("/etc/ullage", str(tmp_path)) for f in flags if "admin-port" not in f]
    process = OperatorProcess(plane.kubeconfig_for(name, "ullage"), tmp_path, *flags)
    process.start()
    try:
        bare_space.add_node()
        ignored, llm = elsewhere.deploy(), bare_space.deploy()
        (pod,) = bare_space.new_pods(llm)
    finally:
        process.stop()
    environment = {entry["name"]: entry["value"] for entry in pod["spec"]["containers"][0]["env"]}
    assert environment["HF_ENDPOINT"] == hub["endpoint"]
    assert environment["HTTPS_PROXY"] == hub["proxy"]
    assert environment["NO_PROXY"].endswith(",a,b")
    assert pod["metadata"]["annotations"]["ullage.dev/ca-bundle"] == PEM
    assert ignored.status() == {}
    assert "Traceback" not in process.log()

    plane.helm("uninstall", "ullage", "-n", name)
    assert llm.pods() == [pod]
    elsewhere.clear()
