"""The decoder's settings, out of a multimodal wrapper and with what the file leaves unsaid."""

from ullage.api.base import Json
from ullage.models.settings import MOST_VOCABULARY, MOST_WIDTH, InvalidConfig, Settings

_WRAPPERS = ("thinker_config", "text_config", "llm_config", "language_config")

_GEMMA = {"head_dim": 256, "sliding_window": 4096}
_MAMBA2 = {"mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256}
_WINDOW_OFF = {"use_sliding_window": False}
# What each family's class in Transformers takes for a key that is left out.
_DEFAULTS: dict[str, Json] = {
    "gemma2": {**_GEMMA, "sliding_window_pattern": 2},
    "gemma3": {**_GEMMA, "sliding_window_pattern": 6, "max_position_embeddings": 131072},
    "gemma3n": {
        **_GEMMA,
        "sliding_window": 512,
        "sliding_window_pattern": 5,
        "num_kv_shared_layers": 15,
    },
    "gemma4": {
        **_GEMMA,
        "sliding_window": 512,
        "sliding_window_pattern": 6,
        "global_head_dim": 512,
        "attention_k_eq_v": False,
    },
    "gpt_oss": {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2},
    "llama4": {"head_dim": 128, "attention_chunk_size": 8192, "no_rope_layer_interval": 4},
    "jamba": {"attn_layer_period": 8, "attn_layer_offset": 4, "mamba_d_state": 16},
    "falcon_h1": {**_MAMBA2, "mamba_d_ssm": 1024},
    "granitemoehybrid": _MAMBA2,
    "nemotron_h": {"head_dim": 128, "n_groups": 8, "mamba_ssm_cache_dtype": "float32"},
    "minimax_m3_vl": {},
    "mamba2": {"n_groups": 8, "state_size": 128, "num_heads": 128},
    **{name: {"state_size": 16} for name in ("mamba", "falcon_mamba")},
    **{name: {"sliding_window": 4096} for name in ("mistral", "ministral")},
    **{
        name: {"sliding_window": 4096, "sliding_window_pattern": 4}
        for name in ("cohere2", "olmo3", "exaone4")
    },
    **{
        name: {"head_dim": 256, "full_attention_interval": 4}
        for name in ("qwen3_next", "qwen3_5", "qwen3_5_moe")
    },
    **dict.fromkeys(("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "qwen2_5_omni"), _WINDOW_OFF),
    **dict.fromkeys(("qwen3", "qwen3_moe", "qwen3_vl", "qwen3_vl_moe", "smollm3"), _WINDOW_OFF),
}

_DIMENSION_KEYS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "vocab_size",
    "max_position_embeddings",
)
# A wrapper saves only the dimensions that differ from these.
_WRAPPED_DIMENSIONS = {
    "llama": (32, 4096, 11008, 32, None, 32000, 2048),
    "mistral": (32, 4096, 14336, 32, 8, 32000, 131072),
    "qwen2": (32, 4096, 22016, 32, 32, 151936, 32768),
    "gemma": (28, 3072, 24576, 16, 16, 256000, 8192),
    "gemma2": (26, 2304, 9216, 8, 4, 256000, 8192),
    "gemma3": (26, 2304, 9216, 8, 4, 262208, 131072),
    "cohere2": (40, 8192, 22528, 64, None, 256000, 8192),
}


def family_name(model_type: str) -> str:
    """A wrapper and its decoder, such as gemma3 and gemma3_text, are one family."""
    return model_type.removesuffix("_text")


def has_known_defaults(model_type: str) -> bool:
    return family_name(model_type) in _DEFAULTS


def read_hidden_size(config: Settings) -> int:
    return config.required_count("hidden_size", "n_embd", "n_embed", most=MOST_WIDTH)


def read_vocabulary_size(config: Settings) -> int:
    return config.required_count("vocab_size", "padded_vocab_size", most=MOST_VOCABULARY)


def read_decoder(root: Settings) -> tuple[Settings, str]:
    """The decoder's settings over those of its wrappers, and its model_type."""
    values, level = dict(root.values), root
    for key in _WRAPPERS:
        if level.section(key).values:
            level = level.section(key)
            stated = {name: value for name, value in level.values.items() if value is not None}
            values = level.values | values | stated
    model_type = Settings(values).name("model_type")
    if model_type is None:
        raise InvalidConfig("has no model_type, so it does not describe a Transformers model")
    family = family_name(model_type)
    defaults = _DEFAULTS.get(family, {})
    if level is not root and family in _WRAPPED_DIMENSIONS:
        defaults = dict(zip(_DIMENSION_KEYS, _WRAPPED_DIMENSIONS[family], strict=True)) | defaults
    # A key that is set to null stays so: that is how a window is switched off.
    return Settings(defaults | values), model_type
