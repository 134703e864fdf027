"""Whether a quantised checkpoint asks for an 8-bit cache of its own accord."""

from typing import Literal

from ullage.models.settings import Settings


def fp8_cache_by(
    config: Settings, assumptions: list[str]
) -> Literal["modelopt", "compressed-tensors"] | None:
    if not isinstance(config.get("quantization_config"), dict):
        return None
    outer = config.section("quantization_config")
    inner = outer.get("quantization")
    stated = outer.values | (inner if isinstance(inner, dict) else {})
    scheme = stated.get("kv_cache_scheme") or stated.get("kv_cache_quant_algo")
    producer = stated.get("producer")
    maker = producer.get("name") if isinstance(producer, dict) else None
    method = str(stated.get("quant_method") or maker).lower().replace("_", "-")
    if not scheme:
        return None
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
