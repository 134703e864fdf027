"""Settings of the model that vLLM would stop on or misread."""

import re
from collections.abc import Iterator

from ullage.api.facts import ModelFacts, ModelShape
from ullage.api.refusal import Refusal
from ullage.api.spec import LLMDeploymentSpec, ModelSpec
from ullage.api.units import format_size, parse_size_bytes
from ullage.vllm.quantization import check_quantization, needs_quantised_checkpoint
from ullage.vllm.versions import NEWEST_KNOWN_VERSION, OFFICIAL_REPOSITORY, EngineVersion

_MAMBA1_REMOVED = EngineVersion(0, 35)
_FAMILIES_ADDED = {
    "0.10.1": "gpt_oss",
    "0.10.2": "qwen3_next",
    "0.11.0": "deepseek_v32 olmo3 qwen3_vl qwen3_vl_moe",
    "0.11.1": "kimi_linear minimax_m2",
    "0.15.0": "glm4_moe_lite",
    "0.16.0": "glm_moe_dsa",
    "0.17.0": "qwen3_5 qwen3_5_moe",
    "0.18.0": "olmo_hybrid",
    "0.19.0": "gemma4",
    "0.24.0": "minimax_m3 minimax_m3_vl",
}
_QUANTISED_NAME = re.compile(
    r"(?<![a-z0-9])((?:nv|mx)?fp[48]|awq|gptq|int[48]|w[48]a(?:4|8|16)|[48]-?bit|bnb)(?![a-z0-9])",
    re.IGNORECASE,
)
# Wide enough for 4 bits in place of 16, and for float32.
_LEAST_STATED_SHARE, _MOST_STATED_SHARE = 0.2, 2.5


def check_model_settings(
    spec: LLMDeploymentSpec, version: EngineVersion, shape: ModelShape | None = None
) -> None:
    model, image = spec.model, spec.engine.image
    for field, value in (("servedName", model.served_name), ("revision", model.revision)):
        if value == "None":
            raise Refusal(
                "InvalidModelSetting",
                f"model.{field} is None, a word that vLLM reads as no value. Use another name.",
            )
    # Plug-ins in another image, and releases yet to come, may bring methods of their own.
    is_official = image is None or f"{OFFICIAL_REPOSITORY}:" in image
    if is_official and version <= NEWEST_KNOWN_VERSION:
        check_quantization(model.quantization, shape, version)
    has_mamba1 = shape and shape.state_layers and shape.state_layers.kind == "mamba1"
    if has_mamba1 and is_official and version >= _MAMBA1_REMOVED:
        raise Refusal(
            "InvalidModelSetting",
            f"vLLM {version} no longer runs models with Mamba 1 layers. Set engine.version to a "
            f"release before {_MAMBA1_REMOVED}.",
        )


def model_warnings(spec: LLMDeploymentSpec, facts: ModelFacts, version: EngineVersion) -> list[str]:
    """What is likely to be wrong, but too uncertain for a refusal."""
    warnings = list(_implausible_size(spec.model, facts))
    if facts.shape:
        warnings += _too_new(facts.shape, version)
        warnings += _unstated_quantization(spec.model, facts, facts.shape)
    if facts.remote_code and not spec.model.trust_remote_code:
        warnings.append(
            "This model seems to need Python code from its repository, and vLLM then does not "
            "start without it. Read that code, and set model.trustRemoteCode."
        )
    return warnings


def _too_new(shape: ModelShape, version: EngineVersion) -> Iterator[str]:
    family = shape.model_type.removesuffix("_text")
    for release, families in _FAMILIES_ADDED.items():
        if family in families.split() and version < EngineVersion.parse(release):
            yield (
                f"vLLM {version} predates {family} models and is unlikely to load this one. Run "
                f"vLLM {release} or newer."
            )


def _unstated_quantization(model: ModelSpec, facts: ModelFacts, shape: ModelShape) -> Iterator[str]:
    if shape.quantization:
        return
    name = (model.id or "").rpartition("/")[2]
    is_derived = facts.weights_source == "config" and not model.weights_size
    if needs_quantised_checkpoint(model.quantization):
        yield (
            f"model.quantization is {model.quantization}, but the config states no quantization. "
            "vLLM starts only if the checkpoint is already quantised in that way."
        )
    elif is_derived and not model.quantization and (hint := _QUANTISED_NAME.search(name)):
        yield (
            f"The model's name says {hint[0]}, but its config states no quantization, so the "
            "weights are counted unquantised and may be 2 to 4 times too large. Plan from the "
            "model's files, or set model.weightsSize."
        )


def _implausible_size(model: ModelSpec, facts: ModelFacts) -> Iterator[str]:
    if not (model.weights_size and facts.weights_bytes):
        return
    share = parse_size_bytes(model.weights_size) / facts.weights_bytes
    if not _LEAST_STATED_SHARE <= share <= _MOST_STATED_SHARE:
        yield (
            f"model.weightsSize is {model.weights_size}, against "
            f"{format_size(facts.weights_bytes)} from the model's {facts.weights_source}. The plan "
            "uses model.weightsSize: check that it is the whole model, on all GPUs together."
        )
