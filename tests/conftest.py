"""How tests are shared among workers, and real vLLM, which is imported only if it is needed."""

import signal

import pytest

# These start API servers, and pods' stand-ins on fixed ports, so they take turns in one worker.
WITH_A_CLUSTER = {"installation", "integration", "monitoring", "testbed"}


def pytest_addoption(parser):
    parser.addoption(
        "--engine",
        choices=["simulated", "real"],
        default="simulated",
        help="the engine that tests/contract runs against; real installs vLLM on first use",
    )


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        group = "cluster" if item.path.parent.name in WITH_A_CLUSTER else item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish(session):
    """Installing takes longer than a test may, and has progress to show."""
    fixtures = {
        name
        for item in session.items
        if not any(any(mark.args) for mark in item.iter_markers("skipif"))
        for name in item.fixturenames
    }
    serves = session.config.getoption("--engine") == "real" and "engines" in fixtures
    needs_vllm = serves or fixtures & {"installed_vllm", "vllm_for_pods"}
    if session.config.getoption("--collect-only") or not needs_vllm:
        return
    import real_vllm
    from scenario.engines import prepare_vllm_cpu
    from testbed.errors import TestbedError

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
def installed_vllm():
    import real_vllm

    return real_vllm.ensure_vllm()


@pytest.fixture(scope="session")
def vllm_for_pods():
    """A function that gives the engine for a cluster and a namespace."""
    from scenario.engines import vllm_cpu_engine

    return vllm_cpu_engine
