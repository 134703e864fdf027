"""How a checkpoint stores each of its matrices, and its cache."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from ullage.models.matrices import Matrix, Scheme
from ullage.models.module_names import ModuleNames, UnreadableQuantization
from ullage.models.settings import MOST_WIDTH, Settings

_KEYS = ("quantization_config", "compression_config", "quantization")
_MOST_BITS = 16


FP8 = Scheme("fp8", 8)
INT4 = Scheme("int4", 4, scale_bits=16 + 4, group_inputs=128)
_FP8_TENSOR = replace(FP8, group_outputs=None)
_FP8_BLOCK = replace(FP8, group_inputs=128, group_outputs=128)
_MXFP8 = Scheme("mxfp8", 8, scale_bits=8, group_inputs=32)
_NVFP4 = Scheme("nvfp4", 4, scale_bits=8, group_inputs=16)
_MXFP4 = Scheme("mxfp4", 4, scale_bits=8, group_inputs=32)
_SCHEME_BY_MODELOPT_ALGORITHM = {
    "FP8": _FP8_TENSOR,
    "FP8_PER_CHANNEL_PER_TOKEN": FP8,
    "FP8_PB_WO": _FP8_BLOCK,
    "MXFP8": _MXFP8,
    "NVFP4": _NVFP4,
    "W4A16_NVFP4": _NVFP4,
}

_Rule = tuple[ModuleNames | None, Scheme | None]
"""Modules, or None for every linear layer but the output, and how they are stored."""


def quantization_method(config: Settings) -> str | None:
    key = _stated_key(config)
    if key is None:
        return None
    if isinstance(config.get(key), str):
        return config.name(key)
    section = config.section(key)
    if method := section.name("quant_method"):
        return method.lower()
    if section.get("load_in_4bit") or section.get("load_in_8bit"):
        return "bitsandbytes"
    return "modelopt" if _modelopt_section(section).get("quant_algo") else "unknown"


def read_schemes(config: Settings) -> Callable[[Matrix], Scheme | None]:
    """Raises UnreadableQuantization for a method or a setting that is not known."""
    key, method = _stated_key(config), quantization_method(config)
    rules: list[_Rule] = []
    if key is not None:
        if method not in _READER_BY_METHOD or isinstance(config.get(key), str):
            raise UnreadableQuantization
        rules = _READER_BY_METHOD[method](config.section(key))

    def scheme_of(matrix: Matrix) -> Scheme | None:
        if matrix.name is None:
            return None
        for modules, scheme in rules:
            if matrix.part != "head" if modules is None else matrix.name in modules:
                return scheme
        return None

    return scheme_of


def _stated_key(config: Settings) -> str | None:
    return next((key for key in _KEYS if config.get(key)), None)


def _skipped(section: Settings, *keys: str) -> _Rule:
    return ModuleNames(entry for key in keys for entry in section.items(key)), None


def _block(section: Settings, key: str) -> Scheme:
    match section.items(key):
        case []:
            return _FP8_TENSOR
        case [int(outputs), int(inputs)] if min(outputs, inputs) > 0:
            return replace(FP8, group_inputs=inputs, group_outputs=outputs)
    raise UnreadableQuantization


def _group_size(section: Settings) -> int | None:
    keys = [key for key in ("group_size", "q_group_size") if section.get(key) != -1]
    return section.count_or_zero(*keys, most=MOST_WIDTH) or None


def _fp8(section: Settings) -> list[_Rule]:
    skipped = _skipped(section, "ignored_layers", "modules_to_not_convert")
    return [skipped, (None, _block(section, "weight_block_size"))]


def _fbgemm(section: Settings) -> list[_Rule]:
    return [_skipped(section, "modules_to_not_convert"), (None, FP8)]


def _mxfp4(section: Settings) -> list[_Rule]:
    """vLLM has this format for routed experts alone."""
    return [_skipped(section, "modules_to_not_convert"), (ModuleNames(["experts"]), _MXFP4)]


def _awq_or_gptq(section: Settings) -> list[_Rule]:
    bits = section.count("bits", "w_bit", most=_MOST_BITS)
    # GPTQ's overrides by module: "-:" exempts, and anything else changes the precision.
    overrides = section.section("dynamic").values
    if bits is None or not all(key.startswith("-:") for key in overrides):
        raise UnreadableQuantization
    scheme = Scheme(f"int{bits}", bits, 16 + bits, _group_size(section))
    rules: list[_Rule] = [
        _skipped(section, "modules_to_not_convert"),
        (ModuleNames(f"re:{key[2:]}" for key in overrides), None),
    ]
    if section.get("lm_head") is True:
        rules.append((ModuleNames(["lm_head"]), scheme))
    listed = section.items("modules_in_block_to_quantize")
    names = [name for item in listed for name in (item if isinstance(item, list) else [item])]
    return [*rules, (ModuleNames(names) if names else None, scheme)]


def _compressed_tensors(section: Settings) -> list[_Rule]:
    groups = section.section("config_groups")
    if not groups.values or section.section("sparsity_config").get("format") not in (None, "dense"):
        raise UnreadableQuantization
    named: list[_Rule] = []
    general: list[_Rule] = []
    for group in map(groups.section, groups.values):
        targets, weights = group.items("targets"), group.section("weights")
        scheme = _compressed_scheme(weights) if weights.values else None
        named.append((ModuleNames(targets), scheme))
        if "Linear" in targets or not targets:
            general.append((None, scheme))
    return [_skipped(section, "ignore"), *named, *general]


def _compressed_scheme(weights: Settings) -> Scheme:
    bits, group = weights.count("num_bits", most=_MOST_BITS), _group_size(weights)
    if bits is None:
        raise UnreadableQuantization
    if weights.get("type") != "float":
        zero_point_bits = 0 if weights.flag("symmetric", default=True) else bits
        return Scheme(f"int{bits}", bits, 16 + zero_point_bits, group)
    if bits == FP8.bits and not group:
        return _block(weights, "block_structure") if weights.get("block_structure") else FP8
    for scheme in (_NVFP4, _MXFP4, _MXFP8):
        if (bits, group) == (scheme.bits, scheme.group_inputs):
            return scheme
    raise UnreadableQuantization


def _modelopt_section(section: Settings) -> Settings:
    """hf_quant_config.json nests what config.json has at the top."""
    return section.section("quantization") if section.get("quantization") else section


def _modelopt(outer: Settings) -> list[_Rule]:
    section = _modelopt_section(outer)
    skipped = _skipped(section, "exclude_modules", "ignore")
    if section.get("quant_algo") != "MIXED_PRECISION":
        return [skipped, (None, _modelopt_scheme(section))]
    layers = section.section("quantized_layers")
    if not layers.values:
        raise UnreadableQuantization
    names_by_scheme = defaultdict(list)
    for name in layers.values:
        # The experts of one layer share a scheme, so the first stands for them all.
        _, _, expert = name.partition(".experts.")
        if not expert[:1].isdigit() or expert.startswith("0."):
            names_by_scheme[_modelopt_scheme(layers.section(name))].append(name)
    return [skipped, *((ModuleNames(names), scheme) for scheme, names in names_by_scheme.items())]


def _modelopt_scheme(section: Settings) -> Scheme:
    algorithm = str(section.get("quant_algo")).upper()
    if algorithm not in _SCHEME_BY_MODELOPT_ALGORITHM:
        raise UnreadableQuantization
    return _SCHEME_BY_MODELOPT_ALGORITHM[algorithm]


_READER_BY_METHOD: dict[str | None, Callable[[Settings], list[_Rule]]] = {
    "fp8": _fp8,
    "fbgemm_fp8": _fbgemm,
    "mxfp4": _mxfp4,
    "awq": _awq_or_gptq,
    "gptq": _awq_or_gptq,
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "modelopt_fp4": _modelopt,
}


def fp8_cache_by(
    config: Settings, assumptions: list[str]
) -> Literal["modelopt", "compressed-tensors"] | None:
    """The method by which the checkpoint asks for an 8-bit cache of its own accord."""
    if not isinstance(config.get("quantization_config"), dict):
        return None
    outer = config.section("quantization_config")
    inner = outer.get("quantization")
    stated = outer.values | (inner if isinstance(inner, dict) else {})
    scheme = stated.get("kv_cache_scheme") or stated.get("kv_cache_quant_algo")
    if not scheme:
        return None
    producer = stated.get("producer")
    maker = producer.get("name") if isinstance(producer, dict) else None
    method = str(stated.get("quant_method") or maker).lower().replace("_", "-")
    if method == "compressed-tensors":
        return "compressed-tensors"
    if method.startswith("modelopt") and _is_static_fp8(scheme):
        return "modelopt"
    assumptions.append(
        "The checkpoint names a cache precision that vLLM may not take up, so its cache is "
        "planned at engine.kvCacheDtype and may hold more than planned."
    )
    return None


def _is_static_fp8(scheme: object) -> bool:
    if isinstance(scheme, dict):
        return [scheme.get(key) for key in ("dynamic", "num_bits", "type")] == [False, 8, "float"]
    return str(scheme).lower() == "fp8"
