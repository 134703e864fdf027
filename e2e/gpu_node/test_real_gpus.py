"""`make e2e-gpu`: a real model on the GPUs of the cluster that KUBECONFIG names."""

import json
import os

import pytest

from gpu_suite.measure import measure
from gpu_suite.settings import TOKEN_SECRET, TOKEN_VARIABLE, declared_spec, kubeconfig
from gpu_suite.verdicts import failed_checks, report
from scenario.install import REPOSITORY, installed_chart, restricted_namespace
from scenario.llm import Llm, llm_manifest
from testbed.backends.foreign import foreign_cluster
from testbed.cluster import TestbedError


@pytest.fixture
def deployed(request):
    try:
        named, spec = kubeconfig(os.environ), declared_spec(os.environ)
        with foreign_cluster(named) as cluster:
            image = cluster.provide_image("ullage", REPOSITORY)
            with (
                restricted_namespace(cluster, "ullage-gpu") as namespace,
                installed_chart(cluster, namespace, image),
            ):
                store_token(cluster, namespace)
                yield cluster, Llm.create(cluster, namespace, llm_manifest("measured", spec))
                if request.session.testsfailed:
                    print(cluster.diagnostics(namespace))
    except TestbedError as error:
        pytest.exit(str(error), returncode=2)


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
