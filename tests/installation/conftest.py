"""What a release consists of: the Python distributions, and the packaged chart on an API server."""

import sys
from pathlib import Path

import pytest

from scenario.install import REPOSITORY
from testbed.control_plane import control_plane
from testbed.processes import run


@pytest.fixture(scope="session")
def distributions(tmp_path_factory):
    """uv builds the wheel from the sdist, so that a file which the sdist lacks is missed."""
    folder = tmp_path_factory.mktemp("dist")
    run([Path(sys.executable).with_name("uv"), "build", f"--out-dir={folder}", REPOSITORY])
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """An API server that knows Ullage only from the chart's archive."""
    folder = tmp_path_factory.mktemp("released")
    with control_plane(folder, ["deployment", "replicaset"]) as plane:
        plane.apply(_monitoring_crd("PodMonitor"), _monitoring_crd("PrometheusRule"))
        plane.kubectl("wait", "crd", "--all", "--for=condition=Established")
        plane.helm("package", REPOSITORY / "charts/ullage", f"--destination={folder}")
        (archive,) = folder.glob("ullage-*.tgz")
        parts = ("podMonitor", "prometheusRule", "dashboard")
        flags = [f"--set=monitoring.{part}.enabled=true" for part in parts]
        plane.helm("install", "ullage", archive, "-n", "ullage", "--create-namespace", *flags)
        yield plane


def _monitoring_crd(kind):
    """Stands in for the Prometheus Operator's, and accepts any fields."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
