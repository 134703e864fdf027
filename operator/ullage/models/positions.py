"""The longest context that vLLM accepts for a model, and the rotary tables that it computes."""

from collections.abc import Iterable
from typing import NamedTuple

from ullage.api.facts import AttentionLayers
from ullage.models.settings import MOST_CONTEXT_TOKENS, MOST_HEADS, Settings

_LENGTH_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_target_positions",
    "max_sequence_length",
    "max_seq_length",
    "seq_len",
)
_YARN = ("yarn", "deepseek_yarn", "deepseek_llama_scaling")
_ALREADY_SCALED = ("llama3", "su", "longrope", *_YARN)

# Video stretches positions, so vLLM makes the table of a multimodal rope this much longer.
_MULTIMODAL_STRETCH = 4


class ContextLimit(NamedTuple):
    """The longest context that a model's config allows."""

    tokens: int
    yarn_tokens: int | None = None
    """What vLLM through 0.29 allows instead: YaRN's original length times its factor."""


def context_limit(config: Settings, model_type: str) -> ContextLimit | None:
    """None when the config states no length."""
    lengths = [config.count(key, most=MOST_CONTEXT_TOKENS) for key in _LENGTH_KEYS]
    stated_tokens = config.count("model_max_length", most=MOST_CONTEXT_TOKENS) or min(
        filter(None, lengths), default=None
    )
    if stated_tokens is None:
        return None
    if "gemma3" in model_type:
        return ContextLimit(stated_tokens)
    rope = _rope_settings(config)
    # Where each kind of layer has settings of its own, the last with a factor decides.
    by_kind = [rope.section(key) for key in rope.values if key.endswith("_attention")]
    rope = next((each for each in reversed(by_kind) if each.get("factor")), rope)
    rope_type = rope.name("rope_type", "type")
    factor = rope.factor("factor") or 1.0
    if rope_type in _YARN:
        original_tokens = rope.count("original_max_position_embeddings", most=MOST_CONTEXT_TOKENS)
        return ContextLimit(stated_tokens, _scaled(original_tokens or stated_tokens, factor))
    if rope_type in _ALREADY_SCALED:
        return ContextLimit(stated_tokens)
    return ContextLimit(_scaled(stated_tokens, factor))


def _rope_settings(config: Settings) -> Settings:
    return config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")


def _scaled(tokens: int, factor: float) -> int:
    return max(1, int(tokens * factor))


def rotary_elements(config: Settings, attention: Iterable[AttentionLayers]) -> int:
    """The tables cover the model's longest context, however short the one that is served."""
    positions = config.count("max_position_embeddings", most=MOST_CONTEXT_TOKENS) or 0
    stated_width = config.count("qk_rope_head_dim", "rotary_dim", most=MOST_HEADS)
    rope = _rope_settings(config)
    has_plain_window = (config.name("model_type") or "").startswith("gemma3")
    # Layers with the same settings share a table.
    tables = {}
    for layers in attention:
        own = rope
        if rope.get("full_attention"):
            own = rope.section(f"{layers.kind}_attention")
        elif has_plain_window and layers.kind == "sliding":
            own = Settings({"table": "local"})
        width = stated_width or layers.head_elements // 2
        tables[str(own.values), width] = _table(config, own, positions, width)
    return sum(tables.values())


def _table(config: Settings, rope: Settings, positions: int, width: int) -> int:
    kind, factor = rope.name("rope_type", "type"), rope.factor("factor") or 1
    original = rope.count("original_max_position_embeddings", most=MOST_CONTEXT_TOKENS)
    share = rope.get("partial_rotary_factor") or config.get("partial_rotary_factor")
    if isinstance(share, float) and 0 < share < 1 and kind != "proportional":
        width = width if config.get("rotary_dim") else int(width * share)
    if rope.get("mrope_section"):
        positions *= _MULTIMODAL_STRETCH
    elif kind in ("yarn", "deepseek_yarn"):
        positions = int((original or positions) * factor)
    elif kind in ("linear", "dynamic"):
        positions = int(positions * factor)
    return positions * width
