"""The heads of a decoder, and what its attention layers keep for each token."""

from collections import Counter
from typing import NamedTuple

from ullage.api.facts import AttentionLayers
from ullage.models.families import HEAD_SIZE_BY_FAMILY, MULTI_HEAD, MULTI_QUERY
from ullage.models.features import UNEVEN_ATTENTION, Unsupported
from ullage.models.layer_kinds import LayerKind, window_tokens
from ullage.models.settings import (
    MOST_CONTEXT_TOKENS,
    MOST_HEADS,
    MOST_LAYERS,
    MOST_WIDTH,
    InvalidConfig,
    Settings,
)

# vLLM caches the latent vector for these alone. Others with kv_lora_rank cache whole heads.
LATENT_FAMILIES = {"deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k2", "kimi_linear"}
LATENT_FAMILIES |= {"glm_moe_dsa", "glm4_moe_lite", "pangu_ultra_moe", "axk1"}
_KV_HEAD_KEYS = (
    "num_key_value_heads",
    "num_kv_heads",
    "n_head_kv",
    "multi_query_group_num",
    "num_attention_groups",
)
_HEAD_SIZE_KEYS = ("head_dim", "attention_head_dim", "kv_channels")
_MOST_LAYER_GROUPS = 4
_UNKNOWN_LATENT = "multi-head latent attention (MLA) of a kind that Ullage does not know"


class Heads(NamedTuple):
    """The numbers of query and KV heads, and the elements in one."""

    query: int
    key_value: int
    size: int


def read_heads(config: Settings, family: str, hidden_size: int, assumptions: list[str]) -> Heads:
    heads = config.required_count("num_attention_heads", "n_head", most=MOST_HEADS)
    if config.get("kv_lora_rank"):
        if family not in LATENT_FAMILIES:
            raise Unsupported(_UNKNOWN_LATENT)
        parts = ("qk_nope_head_dim", "qk_rope_head_dim")
        return Heads(heads, heads, sum(config.required_count(p, most=MOST_HEADS) for p in parts))
    kv_heads = _kv_heads(config, family, heads, assumptions)
    return Heads(heads, kv_heads, _head_size(config, family, hidden_size, heads))


def attention_layers(
    config: Settings, family: str, kinds: list[LayerKind], heads: Heads
) -> list[AttentionLayers]:
    if config.get("kv_lora_rank"):
        return _latent_layers(config, kinds)
    if config.get("index_topk"):
        raise Unsupported("sparse attention with an indexer")
    # The last layers of Gemma 3n and 4 read the cache of earlier ones.
    sharing = config.count_or_zero("num_kv_shared_layers", most=MOST_LAYERS)
    if sharing >= len(kinds):
        raise InvalidConfig(f"has {len(kinds)} layers, of which {sharing} share another's cache")
    layers = Counter(
        _one_layer(config, family, index, kind, heads)
        for index, kind in enumerate(kinds[: len(kinds) - sharing])
        if kind not in ("state", "none")
    )
    if len(layers) > _MOST_LAYER_GROUPS:
        raise Unsupported(UNEVEN_ATTENTION)
    counted = [layer.model_copy(update={"count": count}) for layer, count in layers.items()]
    return counted + _block_indexers(config, family)


def _block_indexers(config: Settings, family: str) -> list[AttentionLayers]:
    """MiniMax-M3 keeps a further key for each token, by which a layer picks the blocks to read."""
    if not config.get("sparse_attention_config"):
        return []
    if not family.startswith("minimax_m3"):
        raise Unsupported("block-sparse attention of a kind that Ullage does not know")
    sparse = config.section("sparse_attention_config")
    count = sum(map(bool, sparse.items("sparse_attention_freq")))
    size = sparse.required_count("sparse_index_dim", most=MOST_HEADS)
    indexers = AttentionLayers(kind="blockIndexer", count=count, kv_heads=1, head_elements=size)
    return [indexers] if count else []


def _one_layer(
    config: Settings, family: str, index: int, kind: LayerKind, heads: Heads
) -> AttentionLayers:
    own = _own_settings(config, index, kind)
    key_size = own.count("head_dim", most=MOST_HEADS) or heads.size
    value_size = config.count_or_zero("v_head_dim", most=MOST_HEADS) or key_size
    window = None
    if kind == "sliding":
        # Cohere's window does not count the token itself.
        window = window_tokens(config) + family.startswith("cohere2")
    elif kind == "chunked":
        window = config.required_count("attention_chunk_size", most=MOST_CONTEXT_TOKENS)
    return AttentionLayers(
        kind=kind.removesuffix("+state"),
        count=1,
        kv_heads=own.count("num_key_value_heads", most=MOST_HEADS) or heads.key_value,
        head_elements=key_size + value_size,
        window_tokens=window,
    )


def _own_settings(config: Settings, index: int, kind: LayerKind) -> Settings:
    """What one layer overrides. Gemma 4 gives its full layers fewer and larger heads."""
    by_index = config.section("per_layer_config")
    for key in by_index.values:
        if key.lstrip("0") == str(index).lstrip("0"):
            return by_index.section(key)
    if by_index.values or kind != "full":
        return Settings({})
    own = {"head_dim": config.count("global_head_dim", most=MOST_HEADS)}
    if config.flag("attention_k_eq_v", default=True):
        own["num_key_value_heads"] = config.count("num_global_key_value_heads", most=MOST_HEADS)
    return Settings(own)


def _latent_layers(config: Settings, kinds: list[LayerKind]) -> list[AttentionLayers]:
    count = kinds.count("full")
    if not count or set(kinds) - {"full", "state"}:
        raise Unsupported(_UNKNOWN_LATENT)
    parts = ("kv_lora_rank", "qk_rope_head_dim")
    elements = sum(config.required_count(part, most=MOST_WIDTH) for part in parts)
    layers = [AttentionLayers(kind="latent", count=count, kv_heads=1, head_elements=elements)]
    if config.get("index_topk"):
        indexers = sum(_has_indexer(config, index) for index in range(count))
        size = config.required_count("index_head_dim", most=MOST_HEADS)
        layers.append(
            AttentionLayers(kind="indexer", count=indexers, kv_heads=1, head_elements=size)
        )
    return [each for each in layers if each.count]


def _has_indexer(config: Settings, index: int) -> bool:
    """A layer without one reuses the tokens that an earlier layer picked."""
    pattern = config.get("index_topk_pattern")
    if isinstance(pattern, str | list):
        return index >= len(pattern) or pattern[index] != "S"
    every = config.count("index_topk_freq", most=MOST_LAYERS) or 1
    offset = 2
    if config.get("index_skip_topk_offset") is not None:
        offset = config.count_or_zero("index_skip_topk_offset", most=MOST_LAYERS)
    return max(index - offset + 1, 0) % every == 0


def _kv_heads(config: Settings, family: str, heads: int, assumptions: list[str]) -> int:
    multi_query = config.flag("multi_query", default=family in MULTI_QUERY)
    if multi_query and not config.flag("new_decoder_architecture"):
        return 1
    kv_heads = config.count(*_KV_HEAD_KEYS, most=MOST_HEADS)
    if kv_heads is None:
        if family not in MULTI_HEAD:
            assumptions.append(
                f"config.json has no num_key_value_heads, so it is taken as {heads}, the most "
                "that it can be."
            )
        return heads
    if heads % kv_heads:
        raise InvalidConfig(f"has {heads} attention heads, no multiple of its {kv_heads} KV heads")
    return kv_heads


def _head_size(config: Settings, family: str, hidden_size: int, heads: int) -> int:
    stated = config.count_or_zero(*_HEAD_SIZE_KEYS, most=MOST_HEADS)
    if size := stated or HEAD_SIZE_BY_FAMILY.get(family):
        return size
    if hidden_size % heads:
        raise InvalidConfig(
            f"has no head_dim, and its {heads} attention heads do not divide its hidden size "
            f"of {hidden_size}"
        )
    return hidden_size // heads
