"""Features whose memory Ullage cannot size."""

import re

from ullage.models.settings import Settings

UNKNOWN_STATE = "Mamba or linear-attention layers of a kind that Ullage does not know"
UNEVEN_ATTENTION = "attention that differs from layer to layer"
_UNLISTED_WINDOWS = "sliding-window attention in a layout of its own"
_ENCODER_DECODER = "an encoder-decoder layout"

_STATE_KEY = re.compile(
    r"(mamba|ssm|kda)_.*|linear_(attn|conv|num|key|value)_.*|state_size|conv_L_cache"
)
_ENCODER_KEY = re.compile(
    r"(vision|audio|speech)_(config|tower)|mm_vision_tower|visual|(img|audio)_processor"
)
_FEATURE_BY_KEY = {
    r"compress_ratios": "compressed latent attention",
    r"interleaved_sliding_window|hybrid_layer_pattern|swa_.*(heads|dim|rank)": _UNLISTED_WINDOWS,
    r"use_cla": "a cache shared between neighbouring layers",
    r"block_configs|num_key_value_heads_per_layer|num_query_heads": UNEVEN_ATTENTION,
    r"is_encoder_decoder|cross_attention_layers|add_cross_attention": _ENCODER_DECODER,
}
_FEATURE_BY_MODEL_TYPE = {
    r"gpt_neo": _UNLISTED_WINDOWS,
    r"zamba.*|rwkv.*|recurrent_gemma|minimax(_text_01|_m1)?": UNKNOWN_STATE,
    r"m?t5|m?bart|whisper|marian|pegasus": _ENCODER_DECODER,
    r".*bert.*|electra|mpnet|clip|siglip|vit": "an encoder-only layout",
}


class Unsupported(Exception):
    """Its text names the feature, so that it follows "this model has"."""


def unsupported_features(config: Settings, model_type: str) -> list[str]:
    features = _matching(_FEATURE_BY_KEY, _set_keys(config))
    features += _matching(_FEATURE_BY_MODEL_TYPE, [model_type])
    if any(kind != 1 for kind in config.items("attn_type_list")):
        features.append(UNKNOWN_STATE)
    bidirectional = config.get("use_bidirectional_attention") in (True, "all")
    if bidirectional or config.get("is_causal") is False:
        features.append("bidirectional attention")
    if isinstance(config.get("sliding_window"), list):
        features.append(_UNLISTED_WINDOWS)
    return features


def mentions_state(config: Settings) -> bool:
    return any(map(_STATE_KEY.fullmatch, _set_keys(config)))


def mentions_encoder(config: Settings) -> bool:
    return any(map(_ENCODER_KEY.fullmatch, _set_keys(config)))


def _set_keys(config: Settings) -> list[str]:
    return [key for key, value in config.values.items() if value]


def _matching(feature_by_pattern: dict[str, str], names: list[str]) -> list[str]:
    return [
        feature
        for pattern, feature in feature_by_pattern.items()
        if any(re.fullmatch(pattern, name) for name in names)
    ]
