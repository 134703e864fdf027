"""Settings of the model, such as its quantization, that a release would stop on or misread."""

import difflib
import re
from collections.abc import Iterator

from ullage.api.conditions import Reason
from ullage.api.facts import ModelFacts, ModelShape
from ullage.api.refusal import Refusal
from ullage.api.spec import LLMDeploymentSpec, ModelSpec
from ullage.api.units import format_size, parse_size_bytes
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

_METHODS_ADDED = {
    "0.10.0": (
        "aqlm auto-round awq awq_marlin bitblas bitsandbytes compressed-tensors deepspeedfp "
        "experts_int8 fbgemm_fp8 fp8 gguf gptq gptq_bitblas gptq_marlin gptq_marlin_24 hqq "
        "inc ipex marlin modelopt modelopt_fp4 moe_wna16 neuron_quant ptpc_fp8 qqq quark rtn "
        "torchao tpu_int8"
    ),
    "0.10.1": "mxfp4",
    "0.10.2": "petit_nvfp4",
    "0.11.1": "fp_quant",
    "0.12.0": "cpu_awq cpu_gptq",
    "0.16.0": "modelopt_mxfp8",
    "0.17.0": "modelopt_mixed",
    "0.19.0": "mxfp8",
    "0.20.0": (
        "deepseek_v4_fp8 fp8_per_block fp8_per_tensor gpt_oss_mxfp4 humming "
        "int8_per_channel_weight_only online"
    ),
    "0.22.0": "auto_gptq",
    "0.24.0": "auto_awq fp8_per_channel",
    "0.26.0": "nvfp4_per_token",
    "0.34.0": "lut_b_moe mxfp4_hadamard32 w4afp8",
    "0.35.0": "inkling2 modelopt_int8 nvfp4_weight_only",
}
_METHODS_REMOVED = {
    "0.10.1": "aqlm",
    "0.10.2": "marlin neuron_quant qqq",
    "0.14.0": "cpu_gptq tpu_int8",
    "0.15.0": "auto-round deepspeedfp hqq rtn",
    "0.16.0": "bitblas gptq_bitblas gptq_marlin_24 ipex",
    "0.19.0": "ptpc_fp8",
    "0.20.0": "petit_nvfp4",
    "0.23.0": "cpu_awq",
    "0.24.0": "gguf",
    "0.28.0": "bitsandbytes",
    "0.34.0": "fp_quant",
}
# Each has variants, such as awq_marlin, auto_gptq and modelopt_fp4.
_METHOD_FAMILIES = ("awq", "gptq", "modelopt")
_READ_ONLY = (*_METHOD_FAMILIES, "compressed-tensors", "fbgemm_fp8", "marlin", "moe_wna16")
_MXFP4_OVERRIDES_SINCE = EngineVersion(0, 20)


def _by_name(names_by_release: dict[str, str]) -> dict[str, EngineVersion]:
    return {
        name: EngineVersion.parse(release)
        for release, names in names_by_release.items()
        for name in names.split()
    }


_ADDED_IN, _REMOVED_IN = _by_name(_METHODS_ADDED), _by_name(_METHODS_REMOVED)
_FAMILY_ADDED_IN = _by_name(_FAMILIES_ADDED)


def check_model_settings(
    spec: LLMDeploymentSpec, version: EngineVersion, shape: ModelShape | None = None
) -> None:
    model, image = spec.model, spec.engine.image
    for field, value in (("servedName", model.served_name), ("revision", model.revision)):
        if value == "None":
            raise _invalid(
                f"model.{field} is None, a word that vLLM reads as no value. Use another name."
            )
    # Plug-ins in another image, and releases yet to come, may bring methods of their own.
    is_official = image is None or f"{OFFICIAL_REPOSITORY}:" in image
    if is_official and version <= NEWEST_KNOWN_VERSION:
        if model.quantization:
            _check_method(model.quantization, version)
        if shape and shape.quantization not in (None, "unknown"):
            _check_checkpoint(model.quantization, shape, version)
    has_mamba1 = shape and shape.state_layers and shape.state_layers.kind == "mamba1"
    if has_mamba1 and is_official and version >= _MAMBA1_REMOVED:
        raise _invalid(
            f"vLLM {version} no longer runs models with Mamba 1 layers. Set engine.version to a "
            f"release before {_MAMBA1_REMOVED}."
        )


def model_warnings(model: ModelSpec, facts: ModelFacts, version: EngineVersion) -> Iterator[str]:
    """What is likely to be wrong, but too uncertain for a refusal."""
    if model.weights_size and facts.weights_bytes:
        share = parse_size_bytes(model.weights_size) / facts.weights_bytes
        if not _LEAST_STATED_SHARE <= share <= _MOST_STATED_SHARE:
            yield (
                f"model.weightsSize is {model.weights_size}, against "
                f"{format_size(facts.weights_bytes)} from the model's {facts.weights_source}. The "
                "plan uses model.weightsSize: check that it is the whole model, on all GPUs "
                "together."
            )
    family = facts.shape.model_type.removesuffix("_text") if facts.shape else ""
    if version < (release := _FAMILY_ADDED_IN.get(family, version)):
        yield (
            f"vLLM {version} predates {family} models and is unlikely to load this one. Run "
            f"vLLM {release} or newer."
        )
    if facts.shape and not facts.shape.quantization:
        yield from _unstated_quantization(model, facts)
    if facts.remote_code and not model.trust_remote_code:
        yield (
            "This model seems to need Python code from its repository, and vLLM then does not "
            "start without it. Read that code, and set model.trustRemoteCode."
        )


def _unstated_quantization(model: ModelSpec, facts: ModelFacts) -> Iterator[str]:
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


def quantization_methods(version: EngineVersion) -> set[str]:
    added = {method for method, release in _ADDED_IN.items() if release <= version}
    return added - {method for method, release in _REMOVED_IN.items() if release <= version}


def _check_method(asked: str, version: EngineVersion) -> None:
    if asked not in (methods := quantization_methods(version)):
        advice = "Remove it: a quantised checkpoint names its own method."
        if close := difflib.get_close_matches(asked, sorted(methods), n=1):
            advice = f"Did you mean {close[0]}?"
        raise _invalid(
            f"model.quantization is {asked}, which vLLM {version} does not have. "
            f"{_other_release(asked, version) or advice}"
        )


def needs_quantised_checkpoint(method: str | None) -> bool:
    """Whether the method only reads weights, and cannot quantise them while loading."""
    return method is not None and _family(method) in _READ_ONLY


def _check_checkpoint(asked: str | None, shape: ModelShape, version: EngineVersion) -> None:
    stored = str(shape.quantization).replace("compressed_tensors", "compressed-tensors")
    # auto-round left the list of methods, and inc loads its checkpoints since.
    if stored not in quantization_methods(version) | {"auto-round"}:
        advice = "Use another checkpoint of the model, such as an FP8, AWQ or GPTQ one."
        raise _invalid(
            f"The checkpoint is quantised with {stored}, which vLLM {version} does not have. "
            f"{_other_release(stored, version) or advice}"
        )
    number_format = shape.weights and shape.weights.number_format
    formats = _integer_formats(stored, version)
    if formats and number_format not in (None, *formats) and asked != "humming":
        raise _invalid(
            f"The checkpoint holds {number_format} {stored.upper()} weights, for which vLLM has no "
            f"{stored.upper()} kernel. Use a 4-bit checkpoint of the model."
        )
    if asked and not _is_accepted(asked, stored, version):
        raise _invalid(
            f"model.quantization is {asked}, but the checkpoint is quantised with {stored}, and "
            "vLLM stops when they differ. Remove model.quantization."
        )


def _integer_formats(method: str, version: EngineVersion) -> tuple[str, ...]:
    """Each method lost its rarer widths when its kernels were merged. Empty means any."""
    if method == "awq":
        return ("int4",) if version >= EngineVersion(0, 24) else ("int4", "int8")
    return ("int4", "int8") if method == "gptq" and version >= EngineVersion(0, 22) else ()


def _is_accepted(asked: str, stored: str, version: EngineVersion) -> bool:
    """vLLM lets some methods take over a checkpoint, and some checkpoints override the flag."""
    if _family(asked) == _family(stored) or asked == "humming":
        return True
    if stored in ("awq", "gptq"):
        return asked in ("marlin", "moe_wna16", "ipex")
    if stored == "mxfp4":
        return version >= _MXFP4_OVERRIDES_SINCE
    return _family(stored) in ("modelopt", "auto-round", "mxfp8")


def _family(method: str) -> str:
    return next((family for family in _METHOD_FAMILIES if family in method.split("_")), method)


def _other_release(method: str, version: EngineVersion) -> str | None:
    if (removed := _REMOVED_IN.get(method)) and removed <= version:
        return f"It was removed in {removed}: use an older vLLM, or an image with a plug-in."
    return f"It needs vLLM {_ADDED_IN[method]} or newer." if method in _ADDED_IN else None


def _invalid(message: str) -> Refusal:
    return Refusal(Reason.INVALID_MODEL_SETTING, message)
