"""What each layer of a decoder is, however its family spells the list."""

from collections.abc import Callable
from typing import Any, Literal

from ullage.models.context import context_limit
from ullage.models.families import traits_of
from ullage.models.features import Unsupported
from ullage.models.settings import (
    MOST_CONTEXT_TOKENS,
    MOST_LAYERS,
    InvalidConfig,
    Settings,
    shown,
)

LayerKind = Literal["full", "sliding", "chunked", "state", "full+state", "none"]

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


def layer_count(config: Settings) -> int:
    keys = ("num_hidden_layers", "n_layer", "num_layers")
    listed = len(_listed(config))
    if 0 < listed <= MOST_LAYERS and not config.count(*keys, most=MOST_LAYERS):
        return listed
    return config.required_count(*keys, most=MOST_LAYERS)


def window_tokens(config: Settings) -> int:
    """0 when the model has no sliding window, or has it switched off."""
    if not config.flag("use_sliding_window", default=True):
        return 0
    return config.count_or_zero("sliding_window", most=MOST_CONTEXT_TOKENS)


def layer_kinds(config: Settings, family: str) -> list[LayerKind]:
    layers = layer_count(config)
    if family in _SAME_THROUGHOUT:
        return [_SAME_THROUGHOUT[family]] * layers
    if listed := _listed(config):
        if len(listed) < layers:
            raise InvalidConfig(f"lists the types of {len(listed)} of its {layers} layers")
        kinds = [_kind(name) for name in listed[:layers]]
    else:
        kind_at = _pattern(config, family)
        kinds = [kind_at(index) for index in range(layers)]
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


def _pattern(config: Settings, family: str) -> Callable[[int], LayerKind]:
    """The kind at each index, for a config that gives a rule in place of a list."""
    if interval := config.count("full_attention_interval", most=MOST_LAYERS):
        return _every(interval, "state")
    if period := config.count("attn_layer_period", most=MOST_LAYERS):
        offset = config.count_or_zero("attn_layer_offset", most=MOST_LAYERS)
        return lambda index: "full" if index % period == offset else "state"
    if indexes := config.items("full_attn_idxs"):
        return lambda index: "full" if index in indexes else "state"
    if numbers := config.section("linear_attn_config").items("kda_layers"):
        return lambda index: "state" if index + 1 in numbers else "full"
    if config.get("attention_chunk_size"):
        return _chunk_pattern(config, family)
    return _window_pattern(config, family)


def _chunk_pattern(config: Settings, family: str) -> Callable[[int], LayerKind]:
    if family != "llama4":
        raise Unsupported("chunked attention in layers that its config does not name")
    if uses_rope := config.items("no_rope_layers"):
        return lambda index: "chunked" if uses_rope[index % len(uses_rope)] else "full"
    return _every(config.required_count("no_rope_layer_interval", most=MOST_LAYERS), "chunked")


def _window_pattern(config: Settings, family: str) -> Callable[[int], LayerKind]:
    if not window_tokens(config) or family.startswith("qwen"):
        return lambda _: "full"
    letters = config.get("sliding_window_pattern")
    if isinstance(letters, str) and letters:
        return lambda index: _kind(letters[index % len(letters)])
    if interval := config.count("sliding_window_pattern", most=MOST_LAYERS):
        return _every(interval, "sliding")
    if family in ("llama", "ministral") or traits_of(family).uniform_window:
        return lambda _: "sliding"
    context = context_limit(config, family)
    if context and window_tokens(config) >= max(context.tokens, context.yarn_tokens or 0):
        return lambda _: "full"
    raise Unsupported("sliding-window attention in layers that its config does not name")


def _every(interval: int, other: LayerKind) -> Callable[[int], LayerKind]:
    """Each run of `interval` layers ends with full attention."""
    return lambda index: other if (index + 1) % interval else "full"
