"""Options that stand for fields of the spec, and win over a manifest's."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from pydantic import ValidationError

from ullage.api.base import Json
from ullage.api.refusal import bad_usage
from ullage.api.spec import EngineSpec
from ullage.api.units import parse_size_bytes

_DTYPE_BY_ALIAS = {"half": "float16", "fp16": "float16", "bf16": "bfloat16"}
_DTYPE_BY_ALIAS |= {"float": "float32", "fp32": "float32"}
_TOKENS_BY_SUFFIX = {"k": 1024, "m": 1024**2}


def parse_tokens(text: str) -> int:
    """8192, 8,192 or 8k. Contexts are quoted in powers of two, so k is 1,024."""
    written = text.strip().lower()
    if re.fullmatch(r"[0-9]{1,12}|[0-9]{1,3}([,_][0-9]{3}){1,3}", written):
        return int(re.sub("[,_]", "", written))
    if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([km])", written):
        return int(Decimal(match[1]) * _TOKENS_BY_SUFFIX[match[2]])
    raise ValueError(f"{text!r} is not a number of tokens, such as 8192 or 8k")


def parse_gpu_names(values: Sequence[str]) -> list[str]:
    names = [part.strip() for value in values for part in value.split(",")]
    if not all(names):
        raise bad_usage("--gpu has an empty name. Write names with commas between, as in L4,H100.")
    return names


def _parse_version(text: str) -> str:
    try:
        EngineSpec(version=text)
    except ValidationError:
        raise ValueError(f"{text!r} is not a version number, such as 0.33.0") from None
    return text


def _parse_percent(text: str) -> int:
    if match := re.fullmatch(r"([0-9]{1,3})(?:\.0+)? ?%?", text.strip()):
        return int(match[1])
    raise ValueError(f"{text!r} is not a whole percentage, such as 10")


def _parse_size(text: str) -> str:
    parse_size_bytes(text)
    return text.strip().upper().replace("I", "i")


# The field, and what turns the option's value into the field's if they differ.
_SETTING_BY_OPTION: dict[str, tuple[str, Callable[[Any], object] | None]] = {
    "--gpu": ("gpu.products", parse_gpu_names),
    "--gpus": ("gpu.count", None),
    "--gpu-memory": ("gpu.memory", _parse_size),
    "--reserve": ("gpu.reservePercent", _parse_percent),
    "--context": ("context.maxTokens", parse_tokens),
    "--typical": ("context.typicalTokens", parse_tokens),
    "--concurrency": ("capacity.concurrentRequests", None),
    "--min-tokens-per-second": ("capacity.minTokensPerSecond", None),
    "--revision": ("model.revision", None),
    "--weights": ("model.weightsSize", _parse_size),
    "--dtype": ("model.dtype", lambda text: _DTYPE_BY_ALIAS.get(text.lower(), text.lower())),
    "--quantization": ("model.quantization", str.lower),
    "--trust-remote-code": ("model.trustRemoteCode", None),
    "--engine-version": ("engine.version", _parse_version),
    "--kv-cache-dtype": ("engine.kvCacheDtype", str.lower),
    "--enforce-eager": ("engine.enforceEager", None),
    "--cpu-offload": ("engine.cpuOffload", _parse_size),
    "--no-gateway": ("gateway.enabled", lambda _: False),
    "--allow-unverified-plan": ("engine.allowUnverifiedPlan", None),
    "--gpu-memory-utilization": ("engine.overrides.gpuMemoryUtilization", None),
    "--max-num-seqs": ("engine.overrides.maxNumSeqs", None),
    "--max-num-batched-tokens": ("engine.overrides.maxNumBatchedTokens", parse_tokens),
    "--kv-cache-memory": ("engine.overrides.kvCacheMemory", _parse_size),
}
FIELD_BY_OPTION = {option: field for option, (field, _) in _SETTING_BY_OPTION.items()}


def with_settings(spec: Json, settings: Mapping[str, object]) -> Json:
    for option, value in settings.items():
        field, parse = _SETTING_BY_OPTION[option]
        try:
            spec = _with_value(spec, field.split("."), parse(value) if parse else value)
        except ValueError as error:
            raise bad_usage(f"{option}: {error}.") from None
    return spec


def _with_value(parent: object, path: list[str], value: object) -> Any:
    if not path:
        return value
    mapping = {} if parent is None else parent
    if not isinstance(mapping, dict):
        return mapping  # Left for validation to report.
    return {**mapping, path[0]: _with_value(mapping.get(path[0]), path[1:], value)}
