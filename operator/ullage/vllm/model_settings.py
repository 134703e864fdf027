"""Settings of the model that vLLM would stop on or misread."""

import difflib

from ullage.api.facts import ModelShape
from ullage.api.refusal import Refusal
from ullage.api.spec import LLMDeploymentSpec
from ullage.vllm.versions import NEWEST_KNOWN_VERSION, OFFICIAL_REPOSITORY, EngineVersion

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
_MAMBA1_REMOVED = EngineVersion(0, 35)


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
    if model.quantization and is_official and version <= NEWEST_KNOWN_VERSION:
        _check_quantization(model.quantization, version)
    has_mamba1 = shape and shape.state_layers and shape.state_layers.kind == "mamba1"
    if has_mamba1 and is_official and version >= _MAMBA1_REMOVED:
        raise Refusal(
            "InvalidModelSetting",
            f"vLLM {version} no longer runs models with Mamba 1 layers. Set engine.version to a "
            f"release before {_MAMBA1_REMOVED}.",
        )


def quantization_methods(version: EngineVersion) -> set[str]:
    return _until(version, _METHODS_ADDED) - _until(version, _METHODS_REMOVED)


def _until(version: EngineVersion, methods_by_release: dict[str, str]) -> set[str]:
    return {
        method
        for release, methods in methods_by_release.items()
        for method in methods.split()
        if EngineVersion.parse(release) <= version
    }


def _check_quantization(method: str, version: EngineVersion) -> None:
    known = quantization_methods(version)
    if method in known:
        return
    if method in _until(version, _METHODS_REMOVED):
        removed = _release_with(method, _METHODS_REMOVED)
        advice = f"It was removed in {removed}: use an older vLLM, or an image with a plug-in."
    elif added := _release_with(method, _METHODS_ADDED):
        advice = f"It needs vLLM {added} or newer."
    elif close := difflib.get_close_matches(method, sorted(known), n=1):
        advice = f"Did you mean {close[0]}?"
    else:
        advice = "Remove it: a quantised checkpoint names its own method."
    raise Refusal(
        "InvalidModelSetting",
        f"model.quantization is {method}, which vLLM {version} does not have. {advice}",
    )


def _release_with(method: str, methods_by_release: dict[str, str]) -> str | None:
    releases = (release for release, names in methods_by_release.items() if method in names.split())
    return next(releases, None)
