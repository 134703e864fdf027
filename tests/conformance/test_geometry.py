"""The cache geometry against the installed vLLM's own, for models built without weights."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from conformance.test_parser import interpreter
from models.small_configs import CONFIGS
from real_vllm.install import CPU_ENVIRONMENT
from sizing.declarations import public_data
from sizing.geometries import geometry_of, logged_concurrency, shape_of
from testbed.processes import run
from ullage.api.units import GIB
from ullage.vllm.rules import context_limit_tokens
from ullage.vllm.versions import EngineVersion

CACHE_BYTES = 40 * GIB
# One of each layout. The others differ from these in numbers alone.
PUBLIC_MODELS = (
    "meta-llama/Llama-3.1-8B-Instruct",
    "mistralai/Mistral-7B-v0.1",
    "google/gemma-2-9b",
    "google/gemma-3-1b-it",
    "google/gemma-3-27b-it",
    "google/gemma-4-26B-A4B",
    "openai/gpt-oss-20b",
    "RedHatAI/Llama-4-Scout-17B-16E-Instruct-FP8-dynamic",
    "deepseek-ai/DeepSeek-V2-Lite",
    "deepseek-ai/DeepSeek-V3.2",
    "Qwen/Qwen2.5-VL-7B-Instruct",
    "Qwen/Qwen3-Next-80B-A3B-Instruct",
    "Qwen/Qwen3.5-27B",
    "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
)


class Case(NamedTuple):
    model: str
    gpus: int = 1
    max_tokens: int = 8000
    batch_tokens: int = 1024
    cache_dtype: str = "auto"
    hopper: bool = False

    def __str__(self):
        return "-".join(map(str, self))


SMALL_CASES = [
    *(Case(name) for name in CONFIGS),
    *(Case(name, gpus=4, max_tokens=30000, batch_tokens=8192) for name in CONFIGS),
    *(Case(name, cache_dtype="fp8") for name in ("gqa", "gemma4", "deepseek-v3", "nemotron-h")),
    *(Case(name, hopper=True) for name in ("qwen3-next", "qwen3.5")),
]
PUBLIC_CASES = [Case(name, gpus) for name in PUBLIC_MODELS for gpus in (1, 4)]


def config_of(case):
    if case.model in CONFIGS:
        return CONFIGS[case.model]
    config = json.loads(public_data(f"models/{case.model}/config.json").read_text())
    # The CPU has no kernels for quantised weights, which leave the cache as it is.
    return {key: config[key] for key in config if key not in ("quantization_config", "auto_map")}


def block_tokens(shape, version):
    """The size that a GPU's attention backend settles on, which the CPU's would not."""
    is_sparse = any(layers.kind == "indexer" for layers in shape.attention_layers)
    return 64 if is_sparse or version >= EngineVersion(0, 34) else 32


def geometry(case, version):
    shape = shape_of(config_of(case))
    return geometry_of(
        shape,
        case.max_tokens,
        version=version,
        gpus=case.gpus,
        batch_tokens=case.batch_tokens,
        block_tokens=block_tokens(shape, version),
        capability="9.0" if case.hopper else "8.0",
        fields={"engine.kvCacheDtype": case.cache_dtype},
    )


def question(case, version):
    config = config_of(case)
    return case._asdict() | {
        "config": config,
        "block_tokens": block_tokens(shape_of(config), version),
        "cache_bytes": CACHE_BYTES,
        "least_bytes": geometry(case, version).needed_bytes(1, case.max_tokens),
    }


@pytest.fixture(scope="module")
def version(installed_vllm):
    return EngineVersion.parse(installed_vllm.version)


@pytest.fixture(scope="module")
def answers(installed_vllm, version, tmp_path_factory):
    """Importing vLLM is slow, so all models share one process."""
    try:
        public_data("models")
        cases = SMALL_CASES + PUBLIC_CASES
    except pytest.skip.Exception:
        cases = SMALL_CASES
    output = tmp_path_factory.mktemp("geometry") / "answers.json"
    probe = Path(__file__).with_name("geometry_probe.py")
    run(
        [*interpreter(installed_vllm.executable), "-I", probe, output],
        stdin=json.dumps([question(case, version) for case in cases]),
        env={**os.environ, **CPU_ENVIRONMENT, "HF_HUB_OFFLINE": "1"},
    )
    return dict(zip(cases, json.loads(output.read_text()), strict=True))


@pytest.mark.parametrize("case", SMALL_CASES + PUBLIC_CASES, ids=str)
def test_the_cache_is_laid_out_as_vllm_lays_it_out(case, answers, version):
    ours, theirs = geometry(case, version), answers[case]
    if case.model in ("jamba", "mamba") and version >= EngineVersion(0, 35):
        pytest.skip("vLLM dropped Mamba 1 in 0.35")
    assert "error" not in theirs, theirs["error"]
    assert CACHE_BYTES // ours.block_bytes == theirs["blocks"]
    assert logged_concurrency(ours, CACHE_BYTES) == theirs["concurrency"]
    assert ours.tokens(CACHE_BYTES) == pytest.approx(theirs["tokens"], abs=1)
    assert theirs["starts"] == [False, True], "one byte less than one seat must stop vLLM"
    assert context_limit_tokens(shape_of(config_of(case)), version) == theirs["longest_tokens"]
