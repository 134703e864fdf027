"""`make e2e-gpu`: a real model on the GPUs of the cluster that KUBECONFIG names."""

import json
import os

import pytest

from gpu_suite.measure import measure
from gpu_suite.settings import (
    PULL_SECRET,
    TOKEN_SECRET,
    TOKEN_VARIABLE,
    declared_spec,
    kubeconfig,
    named_file,
)
from gpu_suite.verdicts import failed_checks, report
from scenario.install import REPOSITORY, installed_chart, restricted_namespace
from scenario.llm import Llm, llm_manifest
from testbed.backends.foreign import foreign_cluster
from testbed.cluster import TestbedError


@pytest.fixture
def deployed(request):
    try:
        named, spec = kubeconfig(os.environ), declared_spec(os.environ)
        login = named_file(os.environ, "ULLAGE_GPU_REGISTRY_LOGIN")
        values_file = named_file(os.environ, "ULLAGE_GPU_CHART_VALUES")
        with foreign_cluster(named) as cluster:
            image = cluster.provide_image("ullage", REPOSITORY)
            with restricted_namespace(cluster, "ullage-gpu") as namespace:
                values = store_login(cluster, namespace, login) if login else {}
                with installed_chart(cluster, namespace, image, values, values_file):
                    store_token(cluster, namespace)
                    yield cluster, Llm.create(cluster, namespace, llm_manifest("measured", spec))
                    if request.session.testsfailed:
                        print(cluster.diagnostics(namespace))
    except TestbedError as error:
        pytest.exit(str(error), returncode=2)


def store_login(cluster, namespace, login):
    """Returns the chart values that use it."""
    content = ("--type=kubernetes.io/dockerconfigjson", f"--from-file=.dockerconfigjson={login}")
    cluster.kubectl("create", "secret", "generic", PULL_SECRET, "-n", namespace, *content)
    return {"imagePullSecrets[0].name": PULL_SECRET}


def store_token(cluster, namespace):
    if token := os.environ.get(TOKEN_VARIABLE):
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": TOKEN_SECRET, "namespace": namespace},
            "stringData": {"token": token},
        }
        cluster.kubectl("create", "--filename=-", stdin=json.dumps(secret))


@pytest.mark.timeout(90 * 60)
def test_the_plan_holds_on_real_gpus_at_full_load(deployed, capsys):
    run = measure(*deployed, full_load_samples=100)
    with capsys.disabled():
        print(f"\n{report(run)}")
    assert not run.startup.simulated, "this suite is for real vLLM"
    assert failed_checks(run) == []
