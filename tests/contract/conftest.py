import openai
import pytest

import real_vllm
from contract.engines import API_KEY, Engines


@pytest.fixture(scope="session")
def engines(pytestconfig):
    if pytestconfig.getoption("--engine") == "real":
        return Engines(real=True, version=real_vllm.ensure_vllm().version)
    return Engines(real=False, version=real_vllm.DEFAULT_VERSION)


@pytest.fixture(scope="package")
def server(engines):
    """One engine for every test that leaves it running."""
    with engines.start() as server:
        yield server


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=API_KEY, max_retries=0) as client:
        yield client
