"""The gateway in front of real vLLM with a pooling model."""

import openai
import pytest
from huggingface_hub import snapshot_download

from gateway_vllm.launching import gateway_before
from real_vllm.install import CPU_ENVIRONMENT
from real_vllm.serving import launch

MODEL_ID = "sentence-transformers/all-MiniLM-L6-v2"
CONTEXT = 128
SPECIAL_TOKENS = 2
LONGEST = "go " * (CONTEXT - SPECIAL_TOKENS)


@pytest.fixture(scope="module")
def embed(installed_vllm):
    folder = snapshot_download(
        MODEL_ID, allow_patterns=["*.json", "model.safetensors", "vocab.txt"]
    )
    flags = [f"--served-model-name={MODEL_ID}", f"--max-model-len={CONTEXT}", "--enforce-eager"]
    command = [installed_vllm.executable, "serve", folder, "--kv-cache-memory-bytes=64M", *flags]
    with (
        launch(command, CPU_ENVIRONMENT | {"HF_HUB_OFFLINE": "1"}) as engine,
        gateway_before(engine, "--max-output-tokens=5") as gateway,
        gateway_before(engine, f"--max-input-tokens={CONTEXT}") as limited,
        openai.DefaultHttpxClient(trust_env=False) as http,
    ):

        def embed(inputs, *, via="gateway", **fields):
            url = {"engine": engine, "gateway": gateway, "limited": limited}[via].url + "/v1"
            client = openai.OpenAI(base_url=url, api_key="unused", max_retries=0, http_client=http)
            return client.embeddings.create(model=MODEL_ID, input=inputs, extra_body=fields)

        yield embed


@pytest.mark.parametrize("inputs", ["A tank.", ["A tank.", "Its ullage."], [[101, 7592, 102]]])
def test_vectors_are_the_engines_own(embed, inputs):
    proxied, direct = embed(inputs), embed(inputs, via="engine")
    assert proxied.usage == direct.usage
    for one, other in zip(proxied.data, direct.data, strict=True):
        assert one.embedding == pytest.approx(other.embedding, abs=0.01)


@pytest.mark.parametrize("via", ["gateway", "limited"])
def test_each_input_may_fill_the_context_to_the_token(embed, via):
    assert embed([LONGEST] * 3, via=via).usage.prompt_tokens == 3 * CONTEXT
    bare = embed(LONGEST + "go go", via=via, add_special_tokens=False)
    assert bare.usage.prompt_tokens == CONTEXT


def test_an_input_over_the_context_gets_the_engines_own_refusal(embed):
    """An engine may be set to embed it in chunks, so the gateway does not judge."""
    refusals = []
    for via in ("engine", "gateway"):
        with pytest.raises(openai.BadRequestError) as raised:
            embed([LONGEST, LONGEST + "go"], via=via)
        refusals.append(raised.value.body)
    assert refusals[0] == refusals[1]


def test_the_gateway_counts_an_input_over_its_own_limit_to_the_token(embed):
    with pytest.raises(openai.BadRequestError, match=f"index 1 has {CONTEXT + 1} tokens"):
        embed([LONGEST, LONGEST + "go"], via="limited")


def test_an_input_that_is_to_be_truncated_passes(embed):
    assert embed("go " * 1000, truncate_prompt_tokens=-1).usage.prompt_tokens == CONTEXT
