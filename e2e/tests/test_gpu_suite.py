"""The GPU suite on the simulated engine, with NVIDIA's binding over a stand-in for the driver."""

import json
import sys
from pathlib import Path

import pynvml
import pytest

from gpu_suite.measure import measure
from gpu_suite.nvml_stand_in import ANSWERS, LIBRARY, Device, StandInDriver, environment_for
from gpu_suite.settings import declared_spec
from gpu_suite.verdicts import failed_checks, report
from scenario.llm import merged
from ullage.api.units import GIB

SETTINGS = {"ULLAGE_GPU_MODEL": "standin/sharded-8b", "ULLAGE_GPU_CONTEXT": "2048"}


@pytest.fixture
def nvml_mount(cluster, namespace, tmp_path, free_gib):
    if sys.platform != "linux":
        pytest.skip("the stand-in for NVML is compiled here and loaded in a Linux pod")
    driver = StandInDriver(tmp_path)
    driver.install()
    driver.show(Device(free_bytes=free_gib * GIB))
    files = {"pynvml.py": pynvml.__file__, LIBRARY: tmp_path / LIBRARY, ANSWERS: tmp_path / ANSWERS}
    flags = [f"--from-file={name}={path}" for name, path in files.items()]
    cluster.kubectl("create", "configmap", "nvml", "-n", namespace, *flags)
    yield {
        "volumes": [{"name": "nvml", "configMap": {"name": "nvml"}}],
        "volumeMounts": [{"name": "nvml", "mountPath": "/nvml"}],
    }
    cluster.kubectl("delete", "configmap", "nvml", "-n", namespace)


@pytest.mark.parametrize(
    ("weights_gib", "free_gib", "failing"),
    [
        pytest.param(14.99, 3, [], id="as planned"),
        pytest.param(17.5, 1, ["low_bound", "seats", "reserve"], id="heavier, reserve eaten"),
    ],
)
def test_the_gpu_suite_fails_exactly_what_the_engine_breaks(
    cluster, deploy, nvml_mount, weights_gib, free_gib, failing
):
    variables = {
        "SIMULATED_WEIGHTS_BYTES": f"{weights_gib}Gi",
        "SIMULATED_TOKENS_PER_SECOND": "100",
        **environment_for(Path("/nvml")),
        "PYTHONPATH": "/opt/engine:/nvml",
    }
    env = [{"name": name, "value": value} for name, value in variables.items()]
    # With the gateway's many slots the requests are too short to keep this small cache full.
    changes = {"engine": {"env": env}, "podTemplate": nvml_mount, "gateway": {"enabled": False}}
    run = measure(cluster, deploy(**merged(declared_spec(SETTINGS), changes)), full_load_samples=1)
    print(report(run))

    assert failed_checks(run) == failing
    assert {sample.free_bytes for sample in run.samples} == {(free_gib * GIB,)}
    row = json.loads(report(run).splitlines()[-1])
    assert row["id"].startswith("simulated-")
    assert row["observed"]["weights_gib"] == weights_gib
    assert row["observed"]["kv_tokens"] == run.cache_tokens
