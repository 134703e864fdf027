"""Which tests are unit tests, how workers share them, and the fixtures of several folders."""

import gc
import signal
from pathlib import Path

import pytest

from testbed.control_plane import control_plane
from testbed.errors import TestbedError
from testbed.waiting import wait_until

TESTS = Path(__file__).parent
# Tests in these folders need no mark to be integration tests.
INTEGRATION_FOLDERS = {"conformance", "installation", "integration", "monitoring"}
# Tests that take one of these fixtures share a worker, and so an API server. The first match wins.
CLUSTER_FIXTURES = ["no_operator", "plane", "empty_plane"]


def pytest_addoption(parser):
    parser.addoption(
        "--engine",
        choices=["simulated", "real"],
        default="simulated",
        help="the engine that tests/contract runs against; real installs vLLM on first use",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "integration: needs more than Python, or waits for seconds")
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays until the end, so looking for garbage in it only takes time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in filter(lambda item: item.path.is_relative_to(TESTS), items):
        file, cluster = item.path.relative_to(TESTS), _cluster_fixture(item)
        if cluster or file.parts[0] in INTEGRATION_FOLDERS or _serves_real_vllm(config):
            item.add_marker(pytest.mark.integration)
        item.add_marker(pytest.mark.xdist_group(cluster or str(file)))
    if hasattr(config, "workerinput"):
        # The longest groups start first, each in a worker of its own.
        items.sort(
            key=lambda it: (not _cluster_fixture(it), not it.get_closest_marker("integration"))
        )


def _serves_real_vllm(config):
    return config.getoption("--engine") == "real"


def _cluster_fixture(item):
    return next((name for name in CLUSTER_FIXTURES if name in item.fixturenames), None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A unit test gets no compiler and no downloaded program, even on a machine that has them."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("integration"):
            patch.setenv("CC", "mark-this-test-as-integration")
            patch.setenv("ULLAGE_CACHE_DIR", "/dev/null/mark-this-test-as-integration")
        return (yield)


def pytest_collection_finish(session):
    """Installing takes longer than a test may, and has progress to show."""
    fixtures = {
        name
        for item in session.items
        if not any(any(mark.args) for mark in item.iter_markers("skipif"))
        for name in item.fixturenames
    }
    serves = _serves_real_vllm(session.config) and "engines" in fixtures
    needs_vllm = serves or fixtures & {"installed_vllm", "vllm_for_pods"}
    if session.config.getoption("--collect-only") or not needs_vllm:
        return
    import real_vllm
    from scenario.engines import prepare_vllm_cpu

    try:
        if "vllm_for_pods" in fixtures:
            prepare_vllm_cpu()
        if serves or "installed_vllm" in fixtures:
            real_vllm.ensure_vllm()
        if serves:
            real_vllm.ensure_model()
    except TestbedError as error:
        pytest.exit(str(error), returncode=2)


@pytest.fixture(scope="session")
def _reused_plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("empty"), ["deployment", "replicaset"]) as plane:
        yield plane


@pytest.fixture(scope="module")
def empty_plane(_reused_plane):
    """An API server with no CRD, node, workload or release. It is emptied again for each file."""
    plane = _reused_plane
    yield plane
    if plane.get_all("secrets", "ullage", "owner=helm"):
        plane.helm("uninstall", "ullage", "--namespace=ullage")
    groups = {crd["spec"]["group"] for crd in plane.get_all("crd")}

    def is_empty():
        kinds = "crd,nodes,deployments,replicasets,pods"
        plane.delete_all(kinds)
        return not (plane.get_all(kinds) or any(plane.answers(f"/apis/{g}") for g in groups))

    wait_until("an empty cluster", is_empty)


@pytest.fixture(scope="session")
def installed_vllm():
    import real_vllm

    return real_vllm.ensure_vllm()


@pytest.fixture(scope="session")
def vllm_for_pods():
    """A function that gives the engine for a cluster and a namespace."""
    from scenario.engines import vllm_cpu_engine

    return vllm_cpu_engine
