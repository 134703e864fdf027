"""Parameter counts against Transformers' own models, and GPU floors against vLLM's source."""

import json
import os
import re
from pathlib import Path

import pytest

from conformance.test_parser import interpreter
from real_vllm.sources import ensure_source
from testbed.processes import run
from ullage.models.config import facts_from_config
from ullage.models.families import LAYOUTS
from ullage.models.weights import ELEMENT_BYTES
from ullage.vllm.capability import FLOAT16_REFUSERS, least_capability
from ullage.vllm.versions import EngineVersion
from vllm_rules.record import RELEASES

DATA = Path(os.environ.get("ULLAGE_DATA", Path(__file__).parents[3] / "shared" / "data"))
# Transformers has no class for these. Kimi K2 runs as DeepSeek-V3, and InternLM2 as Llama.
WITHOUT_CLASS = {"kimi_k2", "internlm2"}
UNTIED = {"tie_word_embeddings": False}
# Each class at its default size, with what a usable model needs on top.
CHANGES = {
    "ministral": {"head_dim": 128},
    "glm4_moe": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "gemma3": {"vision_config": {"vision_use_head": False}},
    "qwen3_vl_moe": {"text_config": UNTIED},
    "mistral3": UNTIED,
    "llava": {},
}
CLASSES = {
    name: {"model_type": name, **CHANGES.get(name, {})}
    for name in sorted((LAYOUTS.keys() | CHANGES) - WITHOUT_CLASS)
}
CLASSES["gemma4-encoders"] = {"model_type": "gemma4", "vision_config": {}, "audio_config": {}}


def published():
    """One config of each model type, without its quantization."""
    configs = {}
    for path in sorted(DATA.glob("models/*/*/config.json")):
        config = json.loads(path.read_text()) | {"quantization_config": None}
        if config["model_type"] not in WITHOUT_CLASS:
            configs.setdefault(config["model_type"], (path.parent.name, config))
    return dict(configs.values())


PUBLISHED = published()


@pytest.fixture(scope="module")
def counted(installed_vllm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    questions, answers = folder / "configs.json", folder / "counts.json"
    questions.write_text(json.dumps(CLASSES | PUBLISHED))
    probe = Path(__file__).with_name("weights_probe.py")
    run([*interpreter(installed_vllm.executable), probe, questions, answers])
    return json.loads(answers.read_text())


def assert_counts_agree(config_json, answer):
    facts = facts_from_config(config_json, "file")
    assert facts.weights_bytes, facts.unsupported
    parameters = facts.weights_bytes / ELEMENT_BYTES[facts.shape.dtype]
    assert parameters == pytest.approx(answer["parameters"], rel=0.001)


@pytest.mark.parametrize("name", CLASSES)
def test_each_class_has_the_parameters_that_ullage_counts(counted, name):
    assert "error" not in counted[name], counted[name]
    saved = json.loads(counted[name]["saved"])
    assert_counts_agree(json.dumps(saved), counted[name])


@pytest.mark.skipif(not PUBLISHED, reason=f"no public model configs in {DATA}; set ULLAGE_DATA")
@pytest.mark.parametrize("name", PUBLISHED)
def test_each_published_family_has_the_parameters_that_ullage_counts(counted, name):
    assert "error" not in counted[name], counted[name]
    assert_counts_agree(json.dumps(PUBLISHED[name]), counted[name])


def source(release, *patterns):
    folder = ensure_source(release) / "vllm"
    return "\n".join(path.read_text() for each in patterns for path in sorted(folder.glob(each)))


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    ("method", "files", "class_name"),
    [
        ("awq", "*awq.py", "(Auto)?AWQConfig"),
        ("fp8", "fp8.py", "Fp8Config"),
        ("modelopt", "modelopt.py", "ModelOptFp8Config"),
        ("modelopt_fp4", "modelopt.py", "ModelOptNvFp4Config"),
        ("fbgemm_fp8", "fbgemm_fp8.py", "FBGEMMFp8Config"),
        ("compressed-tensors", "*/compressed_tensors.py", "CompressedTensorsConfig"),
        ("compressed-tensors integers", "*/schemes/*w8a8_int8.py", "CompressedTensorsW8A8Int8"),
        ("compressed-tensors floats", "*/schemes/*w8a16_fp8.py", "CompressedTensorsW8A16Fp8"),
    ],
)
def test_the_least_capability_is_the_one_that_vllm_declares(release, method, files, class_name):
    code = source(release, f"model_executor/layers/quantization/{files}")
    declared = re.search(rf"(?s)class {class_name}\(.*?def get_min_capability.*?return (\d+)", code)
    floor = least_capability(method, EngineVersion.parse(release))
    assert floor == int(declared[declared.lastindex]) / 10


@pytest.mark.parametrize("release", RELEASES)
def test_vllm_refuses_float16_for_the_families_that_ullage_names(release):
    code = source(release, "config.py", "config/*.py")
    table = re.search(r"(?s)_FLOAT16_NOT_SUPPORTED_MODELS = \{(.*?)\n\}", code)[1]
    refused = set(re.findall(r'"(\w+)":', table))
    # The first releases name Gemma 3 by its wrapper alone.
    assert set(FLOAT16_REFUSERS) - {"gemma3_text"} <= refused


@pytest.mark.parametrize("release", RELEASES)
def test_fp8_experts_split_more_finely_from_0_29(release):
    refines = "weight_scale_refine" in source(release, "model_executor/layers/quantization/fp8.py")
    assert refines == (EngineVersion.parse(release) >= EngineVersion(0, 29))
