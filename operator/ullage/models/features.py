"""Features that make a model's memory differ from that of plain full attention."""

import re

from ullage.models.settings import MOST_CONTEXT_TOKENS, Settings, shown

_MULTIMODAL = "a vision or audio tower"
MIXED_WINDOWS = "sliding-window attention in some layers"
_STATE = "Mamba or linear-attention layers"
_ENCODER_DECODER = "an encoder-decoder layout"

_FEATURE_BY_KEY = {
    r"(vision|audio|speech|thinker|talker)_(config|tower)|mm_vision_tower|visual"
    r"|(img|audio)_processor": _MULTIMODAL,
    r"kv_lora_rank|compress_ratios": "multi-head latent attention (MLA)",
    r"(mamba|ssm|kda)_.*|linear_(attn|conv|num|key|value)_.*|state_size|conv_L_cache"
    r"|hybrid_override_pattern|full_attention_interval|layers_block_type": _STATE,
    r"attention_chunk_size": "chunked attention",
    r"sliding_window_pattern|interleaved_sliding_window|hybrid_layer_pattern": MIXED_WINDOWS,
    r"sparse_attention_config|index_topk": "sparse attention with an indexer",
    r"num_kv_shared_layers|use_cla": "a cache shared between layers",
    r"block_configs|num_key_value_heads_per_layer|num_query_heads|global_head_dim": (
        "attention that differs from layer to layer"
    ),
    r"is_encoder_decoder|cross_attention_layers|add_cross_attention": _ENCODER_DECODER,
}
_FEATURE_BY_MODEL_TYPE = {
    r"gemma[2-9].*|cohere2.*|gpt_oss|olmo3|gpt_neo": MIXED_WINDOWS,
    r".*mamba.*|jamba|zamba.*|rwkv.*|recurrent_gemma|minimax(_text_01|_m1)?": _STATE,
    r"m?t5|m?bart|whisper|marian|pegasus": _ENCODER_DECODER,
    r".*bert.*|electra|mpnet|clip|siglip|vit": "an encoder-only layout",
}
_FEATURE_BY_LAYER_TYPE = {
    "sliding_attention": MIXED_WINDOWS,
    "chunked_attention": "chunked attention",
    "linear_attention": _STATE,
    "mamba": _STATE,
}


def special_features(config: Settings, model_type: str) -> list[str]:
    """What Ullage cannot size in one level of a config, in words."""
    keys = [key for key, value in config.values.items() if value]
    features = _matching(_FEATURE_BY_KEY, keys) + _matching(_FEATURE_BY_MODEL_TYPE, [model_type])
    other_layers = [
        kind for kind in config.items("layer_types") if kind not in ("full_attention", "attention")
    ]
    if other_layers:
        kind = other_layers[0]
        features.append(_FEATURE_BY_LAYER_TYPE.get(str(kind), f"layers of type {shown(kind)}"))
    if any(kind != 1 for kind in config.items("attn_type_list")):
        features.append(_STATE)
    if config.get("is_causal") is False or config.get("use_bidirectional_attention") is True:
        features.append("bidirectional attention")
    if isinstance(config.get("sliding_window"), list):
        features.append(MIXED_WINDOWS)
    return features


def _matching(feature_by_pattern: dict[str, str], names: list[str]) -> list[str]:
    return [
        feature
        for pattern, feature in feature_by_pattern.items()
        if any(re.fullmatch(pattern, name) for name in names)
    ]


def window_in_use_tokens(config: Settings, context_tokens: int) -> int | None:
    """The sliding window, unless it is switched off or no request can outgrow it."""
    if not config.flag("use_sliding_window", default=True):
        return None
    window_tokens = config.count_or_zero("sliding_window", most=MOST_CONTEXT_TOKENS)
    return window_tokens if 0 < window_tokens < context_tokens else None
