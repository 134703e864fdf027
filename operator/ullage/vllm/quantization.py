"""The quantization methods of each release, and the checkpoints that they load."""

import difflib

from ullage.api.facts import ModelShape
from ullage.api.refusal import Refusal
from ullage.vllm.versions import EngineVersion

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
_FAMILIES = ("awq", "gptq", "modelopt")
_READ_ONLY_FAMILIES = (*_FAMILIES, "compressed-tensors", "fbgemm_fp8", "marlin", "moe_wna16")
_MXFP4_OVERRIDES_SINCE = EngineVersion(0, 20)


def quantization_methods(version: EngineVersion) -> set[str]:
    return _until(version, _METHODS_ADDED) - _until(version, _METHODS_REMOVED)


def _until(version: EngineVersion, methods_by_release: dict[str, str]) -> set[str]:
    return {
        method
        for release, methods in methods_by_release.items()
        for method in methods.split()
        if EngineVersion.parse(release) <= version
    }


def check_quantization(asked: str | None, shape: ModelShape | None, version: EngineVersion) -> None:
    """Refuses what this release, without plug-ins, would stop on."""
    if asked and asked not in quantization_methods(version):
        close = difflib.get_close_matches(asked, sorted(quantization_methods(version)), n=1)
        advice = _other_release(asked, version) or (
            f"Did you mean {close[0]}?"
            if close
            else "Remove it: a quantised checkpoint names its own method."
        )
        raise _invalid(
            f"model.quantization is {asked}, which vLLM {version} does not have. {advice}"
        )
    if shape and shape.quantization not in (None, "unknown"):
        _check_checkpoint(asked, shape, version)


def needs_quantised_checkpoint(method: str | None) -> bool:
    """Whether the method only reads weights, and cannot quantise them while loading."""
    return method is not None and _family(method) in _READ_ONLY_FAMILIES


def _check_checkpoint(asked: str | None, shape: ModelShape, version: EngineVersion) -> None:
    stored = str(shape.quantization).replace("compressed_tensors", "compressed-tensors")
    # auto-round left the list of methods, and inc loads its checkpoints since.
    if stored not in quantization_methods(version) | {"auto-round"}:
        advice = _other_release(stored, version) or (
            "Use another checkpoint of the model, such as an FP8, AWQ or GPTQ one."
        )
        raise _invalid(
            f"The checkpoint is quantised with {stored}, which vLLM {version} does not have. "
            f"{advice}"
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
    return next((family for family in _FAMILIES if family in method.split("_")), method)


def _other_release(method: str, version: EngineVersion) -> str | None:
    if method in _until(version, _METHODS_REMOVED):
        removed = _release_with(method, _METHODS_REMOVED)
        return f"It was removed in {removed}: use an older vLLM, or an image with a plug-in."
    added = _release_with(method, _METHODS_ADDED)
    return added and f"It needs vLLM {added} or newer."


def _invalid(message: str) -> Refusal:
    return Refusal("InvalidModelSetting", message)


def _release_with(method: str, methods_by_release: dict[str, str]) -> str | None:
    releases = (release for release, names in methods_by_release.items() if method in names.split())
    return next(releases, None)
