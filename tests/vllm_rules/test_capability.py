import json
from dataclasses import replace

import pytest

from samples import QWEN_8B_CONFIG
from ullage.api.pool import GpuPool
from ullage.models.config import facts_from_config
from ullage.vllm.capability import Precision, cannot_run, capability_notes
from ullage.vllm.versions import EngineVersion

GEMMA = {"model_type": "gemma2"}
MLA = {"model_type": "deepseek_v3", "kv_lora_rank": 512, "v_head_dim": 128}
MLA |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
SPARSE = MLA | {"model_type": "deepseek_v32", "index_topk": 2048, "index_head_dim": 128}


def stored(method, **settings):
    return {"quantization_config": {"quant_method": method, **settings}}


def notes_on(case):
    return list(capability_notes(case))


def precision(capability, config=None, method=None, dtype="auto", cache="auto", version="0.33"):
    pool = GpuPool(
        product="Card",
        resource_name="amd.com/gpu" if capability == "amd" else "nvidia.com/gpu",
        memory_bytes=1,
        device_memory_bytes=1,
        max_gpus=1,
        compute_capability=None if capability == "amd" else capability,
    )
    shape = facts_from_config(json.dumps(QWEN_8B_CONFIG | (config or {})), "file").shape
    return Precision(method, dtype, cache, shape, pool, EngineVersion.parse(version))


@pytest.mark.parametrize(
    ("failing", "working", "settings", "words"),
    [
        ("7.5", "8.0", {"dtype": "bfloat16"}, "Set model.dtype to float16"),
        ("7.5", "8.0", {"cache": "fp8"}, "Remove engine.kvCacheDtype"),
        ("7.0", "7.5", {"config": stored("awq")}, "needs compute capability 7.5"),
        ("7.0", "7.5", {"method": "awq_marlin"}, "needs compute capability 7.5"),
        ("7.0", "7.5", {"method": "fp8"}, "needs compute capability 7.5"),
        ("7.5", "8.0", {"method": "fp8", "version": "0.13"}, "In vLLM 0.13.0"),
        ("7.5", "8.0", {"config": stored("modelopt", quant_algo="FP8")}, "8.0"),
        ("7.0", "7.5", {"config": stored("modelopt", quant_algo="NVFP4")}, "7.5"),
        ("7.5", "8.0", {"config": stored("mxfp4")}, "mxfp4 quantization"),
        ("7.5", "8.0", {"config": GEMMA}, "Set model.dtype to float32"),
        ("8.0", "8.9", {"config": MLA, "cache": "fp8"}, "8.9"),
        ("8.9", "9.0", {"config": SPARSE}, "sparse attention"),
    ],
)
def test_an_older_gpu_is_refused_with_the_cause(failing, working, settings, words):
    assert words in cannot_run(precision(failing, **settings))
    for capability in (working, None, "amd"):
        assert cannot_run(precision(capability, **settings)) is None


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"config": GEMMA, "dtype": "float16"}, "Set model.dtype to bfloat16"),
        ({"config": stored("mxfp4"), "dtype": "float16"}, "Set model.dtype to bfloat16"),
        ({"config": stored("gptq"), "dtype": "float32"}, "Remove model.dtype"),
        ({"config": stored("fp8"), "cache": "fp8_e5m2"}, "Set engine.kvCacheDtype to fp8"),
    ],
)
def test_some_precisions_go_together_on_no_gpu(settings, words):
    assert words in cannot_run(precision("9.0", **settings))


@pytest.mark.parametrize(
    ("capability", "native", "settings", "words"),
    [
        ("7.5", "8.0", {}, "serves this model in float16"),
        ("7.5", "8.0", {"config": GEMMA, "dtype": "float32"}, "float32 doubles"),
        ("8.0", "8.9", {"method": "fp8"}, "no FP8 arithmetic"),
        ("9.0", "10.0", {"config": stored("modelopt", quant_algo="NVFP4")}, "no NVFP4"),
        ("8.9", "9.0", {"cache": "fp8"}, "another attention backend"),
        ("amd", "9.0", {"config": stored("awq")}, "cannot tell"),
    ],
)
def test_a_fallback_runs_with_a_note(capability, native, settings, words):
    assert cannot_run(precision(capability, **settings)) is None
    (note,) = notes_on(precision(capability, **settings))
    assert words in note
    assert notes_on(precision(native, **settings)) == []


def test_a_model_without_a_shape_is_still_checked():
    assert cannot_run(replace(precision("7.0", method="awq"), shape=None))
    assert notes_on(replace(precision("7.0", version="0.19"), shape=None)) == []


@pytest.mark.parametrize(
    ("capability", "version", "words"),
    [
        ("7.0", "0.20", "Set engine.version to 0.19.1"),
        ("6.1", "0.20", "6.1. Use a newer GPU"),
        ("6.1", "0.19", "needs compute capability 7.0"),
        ("7.0", "0.19.1", None),
        ("7.5", "0.35", None),
    ],
)
def test_a_gpu_that_the_official_image_has_no_kernels_for_gets_a_note(capability, version, words):
    notes = notes_on(precision(capability, dtype="float16", version=version))
    assert [words in note for note in notes] == ([True] if words else [])


def test_the_advice_for_awq_on_volta_is_one_that_runs():
    refusal = cannot_run(precision("7.0", stored("awq")))
    assert "GPTQ checkpoint with engine.version 0.19.1" in refusal
    advised = precision("7.0", stored("gptq"), dtype="float16", version="0.19.1")
    assert (cannot_run(advised), notes_on(advised)) == (None, [])
