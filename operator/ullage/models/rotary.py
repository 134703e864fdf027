"""The tables of sines and cosines that vLLM computes while it loads a model."""

from collections.abc import Iterable

from ullage.api.cache_layers import AttentionLayers
from ullage.models.context import rope_settings
from ullage.models.settings import MOST_CONTEXT_TOKENS, MOST_HEADS, Settings

# Video stretches positions, so vLLM makes the table of a multimodal rope this much longer.
_MULTIMODAL_STRETCH = 4


def rotary_elements(config: Settings, attention: Iterable[AttentionLayers]) -> int:
    """The tables cover the model's longest context, however short the one that is served."""
    positions = config.count("max_position_embeddings", most=MOST_CONTEXT_TOKENS) or 0
    stated_width = config.count("qk_rope_head_dim", "rotary_dim", most=MOST_HEADS)
    rope = rope_settings(config)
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
