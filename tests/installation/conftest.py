"""What a release consists of: the Python distributions, and the packaged chart on an API server."""

import sys
from pathlib import Path

import pytest

from monitoring.chart import ALL_ON
from monitoring.product import add_monitoring_crds
from scenario.install import REPOSITORY
from testbed.processes import run


@pytest.fixture(scope="session")
def distributions(tmp_path_factory):
    """uv builds the wheel from the sdist, so that a file which the sdist lacks is missed."""
    folder = tmp_path_factory.mktemp("dist")
    run([Path(sys.executable).with_name("uv"), "build", f"--out-dir={folder}", REPOSITORY])
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


@pytest.fixture(scope="module")
def released(empty_plane, tmp_path_factory):
    """An API server that knows Ullage only from the chart's archive."""
    plane, folder = empty_plane, tmp_path_factory.mktemp("released")
    add_monitoring_crds(plane)
    plane.helm("package", REPOSITORY / "charts/ullage", f"--destination={folder}")
    (archive,) = folder.glob("ullage-*.tgz")
    flags = [f"--set={value}" for value in ALL_ON]
    plane.helm("install", "ullage", archive, "-n", "ullage", "--create-namespace", *flags)
    return plane
