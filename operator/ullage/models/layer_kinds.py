"""What each layer of a decoder is, however its family spells the list."""

from collections.abc import Iterable
from itertools import cycle, islice
from typing import Any, Literal

from ullage.models.families import UNIFORM_WINDOW
from ullage.models.features import Unsupported
from ullage.models.positions import context_limit
from ullage.models.settings import (
    MOST_CONTEXT_TOKENS,
    MOST_LAYERS,
    InvalidConfig,
    MissingSetting,
    Settings,
    shown,
)

LayerKind = Literal["full", "sliding", "chunked", "state", "full+state", "none"]

_LAYER_COUNT_KEYS = ("num_hidden_layers", "n_layer", "num_layers")
_KIND_BY_NAME: dict[str, LayerKind] = {
    "full_attention": "full",
    "attention": "full",
    "deepseek_sparse_attention": "full",
    "indexed_attention": "full",
    "sliding_attention": "sliding",
    "chunked_attention": "chunked",
    "linear_attention": "state",
    "mamba": "state",
    "conv": "state",
    "moe": "none",
    "mlp": "none",
    # Nemotron-H and EXAONE write one letter for a layer.
    "*": "full",
    "M": "state",
    "E": "none",
    "-": "none",
    "G": "full",
    "L": "sliding",
}
_SAME_THROUGHOUT: dict[str, LayerKind] = {
    "falcon_h1": "full+state",
    "mamba": "state",
    "mamba2": "state",
    "falcon_mamba": "state",
}


def window_tokens(config: Settings) -> int:
    """0 when the model has no sliding window, or has it switched off."""
    if not config.flag("use_sliding_window", default=True):
        return 0
    return config.count_or_zero("sliding_window", most=MOST_CONTEXT_TOKENS)


def layer_kinds(config: Settings, family: str) -> list[LayerKind]:
    listed = _listed(config)
    layers = config.count(*_LAYER_COUNT_KEYS, most=MOST_LAYERS) or len(listed)
    if not 0 < layers <= MOST_LAYERS:
        raise MissingSetting(_LAYER_COUNT_KEYS[0])
    if family in _SAME_THROUGHOUT:
        return [_SAME_THROUGHOUT[family]] * layers
    if listed:
        if len(listed) < layers:
            raise InvalidConfig(f"lists the types of {len(listed)} of its {layers} layers")
        kinds = [_kind(name) for name in listed[:layers]]
    else:
        kinds = list(islice(cycle(_pattern(config, family, layers)), layers))
    # vLLM's Qwen models attend to everything unless every layer has the window.
    is_all_full = family.startswith("qwen") and set(kinds) != {"sliding"}
    if is_all_full or not window_tokens(config):
        return ["full" if kind == "sliding" else kind for kind in kinds]
    return kinds


def ignores_window(config: Settings, kinds: list[LayerKind]) -> bool:
    """Whether the config gives layers a window that `kinds` does not show."""
    types = config.items("layer_types")
    is_given = window_tokens(config) and (not types or "sliding_attention" in types)
    return bool(is_given) and "sliding" not in kinds


def _listed(config: Settings) -> list[Any]:
    letters = config.get("hybrid_override_pattern")
    if isinstance(letters, str) and letters:
        return list(letters)
    return config.items("layer_types") or config.items("layers_block_type")


def _kind(name: object) -> LayerKind:
    if not isinstance(name, str) or name not in _KIND_BY_NAME:
        raise Unsupported(f"layers of type {shown(name)}")
    return _KIND_BY_NAME[name]


def _pattern(config: Settings, family: str, layers: int) -> Iterable[LayerKind]:
    """The run of kinds that repeats, for a config that gives a rule in place of a list."""
    if interval := config.count("full_attention_interval", most=MOST_LAYERS):
        return _every(interval, "state")
    if period := config.count("attn_layer_period", most=MOST_LAYERS):
        offset = config.count_or_zero("attn_layer_offset", most=MOST_LAYERS)
        return ["full" if index == offset else "state" for index in range(period)]
    if indexes := config.items("full_attn_idxs"):
        return ["full" if index in indexes else "state" for index in range(layers)]
    if numbers := config.section("linear_attn_config").items("kda_layers"):
        return ["state" if index + 1 in numbers else "full" for index in range(layers)]
    if not config.get("attention_chunk_size"):
        return _window_pattern(config, family)
    if family != "llama4":
        raise Unsupported("chunked attention in layers that its config does not name")
    if uses_rope := config.items("no_rope_layers"):
        return ["chunked" if rope else "full" for rope in uses_rope]
    return _every(config.required_count("no_rope_layer_interval", most=MOST_LAYERS), "chunked")


def _window_pattern(config: Settings, family: str) -> Iterable[LayerKind]:
    if not window_tokens(config) or family.startswith("qwen"):
        return ["full"]
    letters = config.get("sliding_window_pattern")
    if isinstance(letters, str) and letters:
        return map(_kind, letters)
    if interval := config.count("sliding_window_pattern", most=MOST_LAYERS):
        return _every(interval, "sliding")
    if family in UNIFORM_WINDOW:
        return ["sliding"]
    context = context_limit(config, family)
    if context and window_tokens(config) >= max(context.tokens, context.yarn_tokens or 0):
        return ["full"]
    raise Unsupported("sliding-window attention in layers that its config does not name")


def _every(interval: int, other: LayerKind) -> list[LayerKind]:
    """A run of `interval` layers that ends with full attention."""
    return [*[other] * (interval - 1), "full"]
