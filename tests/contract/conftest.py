import os

import openai
import pytest

import real_vllm
from contract.engines import API_KEY, Engines
from testbed.errors import TestbedError


def pytest_addoption(parser):
    parser.addoption(
        "--engine",
        choices=["simulated", "real"],
        default="simulated",
        help="the engine that tests/contract runs against; real installs vLLM on first use",
    )


def pytest_collection_finish(session):
    """Installing takes longer than a test may, and has progress to show."""
    if session.config.getoption("--engine", "simulated") == "real":
        try:
            real_vllm.ensure_vllm()
            real_vllm.ensure_model()
        except TestbedError as error:
            pytest.exit(str(error), returncode=2)


@pytest.fixture(scope="session")
def engines(pytestconfig):
    if pytestconfig.getoption("--engine", "simulated") == "real":
        return Engines(real=True, version=real_vllm.ensure_vllm().version)
    version = os.environ.get("ULLAGE_VLLM_VERSION") or real_vllm.DEFAULT_VERSION
    return Engines(real=False, version=version)


@pytest.fixture(scope="package")
def server(engines):
    """One engine for every test that leaves it running."""
    with engines.start() as server:
        yield server


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=API_KEY, max_retries=0) as client:
        yield client
