"""What a model_type implies: the defaults that its config.json leaves unsaid, and its layout."""

from dataclasses import dataclass
from typing import Literal

from ullage.api.base import Json
from ullage.models.settings import InvalidConfig, Settings

_WRAPPERS = ("thinker_config", "text_config", "llm_config", "language_config")

_WINDOW = {"sliding_window": 4096}
_GEMMA = {"head_dim": 256, **_WINDOW}
_SMALL_GEMMA = {"head_dim": 256, "sliding_window": 512}
_DELTA_NET = {"head_dim": 256, "full_attention_interval": 4}
_MAMBA2 = {"mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256}
_WINDOW_OFF = {"use_sliding_window": False}
# What each family's class in Transformers takes for a key that is left out.
_DEFAULTS: dict[str, Json] = {
    "gemma2": {**_GEMMA, "sliding_window_pattern": 2},
    "gemma3": {**_GEMMA, "sliding_window_pattern": 6, "max_position_embeddings": 131072},
    "gemma3n": {**_SMALL_GEMMA, "sliding_window_pattern": 5, "num_kv_shared_layers": 15},
    "gemma4": {
        **_SMALL_GEMMA,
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
    **dict.fromkeys(("mistral", "ministral"), _WINDOW),
    **dict.fromkeys(("cohere2", "olmo3", "exaone4"), _WINDOW | {"sliding_window_pattern": 4}),
    **dict.fromkeys(("qwen3_next", "qwen3_5", "qwen3_5_moe"), _DELTA_NET),
    **dict.fromkeys(("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "qwen2_5_omni"), _WINDOW_OFF),
    **dict.fromkeys(("qwen3", "qwen3_moe", "qwen3_vl", "qwen3_vl_moe", "smollm3"), _WINDOW_OFF),
}

DIMENSION_KEYS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "max_position_embeddings",
)
# A wrapper saves only the dimensions that differ from these.
_WRAPPED_DIMENSIONS = {
    "llama": (32, 4096, 11008, 32, None, None, 32000, 2048),
    "mistral": (32, 4096, 14336, 32, 8, None, 32000, 131072),
    "qwen2": (32, 4096, 22016, 32, 32, None, 151936, 32768),
    "gemma": (28, 3072, 24576, 16, 16, None, 256000, 8192),
    "gemma2": (26, 2304, 9216, 8, 4, None, 256000, 8192),
    "gemma3": (26, 2304, 9216, 8, 4, None, 262208, 131072),
    "cohere2": (40, 8192, 22528, 64, None, None, 256000, 8192),
}

# Families whose class in Transformers implies what their config.json leaves unsaid.
HEAD_SIZE_BY_FAMILY = {"gemma": 256, "qwen3": 128, "glm": 128, "glm4": 128}
MULTI_QUERY = {"gpt_bigcode", "falcon"}
FOURFOLD_MLP = {*MULTI_QUERY, "bloom", "gpt2", "opt", "gptj"}
_OLMO = {"olmo", "olmo2", "olmoe"}
# As many KV heads as query heads, unless the config says otherwise.
MULTI_HEAD = {*FOURFOLD_MLP, *_OLMO, "llama", "granite", "phi", "phi3", "gpt_neox", "cohere"}
# A sliding window, when set, covers every layer.
UNIFORM_WINDOW = {"llama", "ministral", "mistral", "mixtral", "phi3", "phimoe", "starcoder2"}
# These imply nothing more, and are known to have plain attention.
_PLAIN = {"chatglm", "exaone", "glm4_moe", "granitemoe", "internlm2", "minimax_m2", "stablelm"}
KNOWN_FAMILIES = {*_DEFAULTS, *HEAD_SIZE_BY_FAMILY, *MULTI_HEAD, *UNIFORM_WINDOW, *_PLAIN}


@dataclass(frozen=True)
class Layout:
    """How a family's decoder layers differ from Llama's."""

    gated_mlp: bool = True
    norms: int = 2
    qkv_bias: bool = False
    qk_norm: bool = False
    # The query projection also makes a gate for the attention's output.
    gated_query: bool = False
    expert_bias: bool = False
    positions: Literal["rotary", "learned", "none"] = "rotary"
    # A layer is either attention, a state or an MLP, and not one of the first two with an MLP.
    one_block_a_layer: bool = False


_TYPES_BY_LAYOUT = {
    Layout(): (
        "llama llama4 mistral ministral ministral3 mixtral phi3 phimoe granite granitemoe "
        "granitemoeshared granitemoehybrid olmo olmo2 olmo3 olmoe stablelm glm glm4_moe "
        "internlm2 seed_oss minimax_m2 deepseek_v2 deepseek_v3 deepseek_v32 kimi_k2 "
        "glm4_moe_lite glm_moe_dsa falcon_h1 gemma cohere cohere2 smollm3"
    ),
    Layout(norms=4): "glm4 gemma2",
    Layout(norms=4, qk_norm=True): "gemma3 gemma4",
    Layout(qkv_bias=True): "qwen2 qwen2_moe qwen2_vl qwen2_5_vl",
    Layout(qk_norm=True): "qwen3 qwen3_moe qwen3_vl qwen3_vl_moe exaone4 minimax_m3_vl",
    Layout(qk_norm=True, gated_query=True): "qwen3_next qwen3_5 qwen3_5_moe",
    Layout(qkv_bias=True, expert_bias=True): "gpt_oss",
    Layout(positions="none"): "jamba",
    Layout(gated_mlp=False, norms=1, positions="none", one_block_a_layer=True): "nemotron_h",
    Layout(gated_mlp=False): "phi starcoder2 gpt_neox gptj nemotron",
    Layout(gated_mlp=False, positions="learned"): "gpt2 gpt_bigcode",
}
# The model types whose parameters Ullage can count.
LAYOUTS = {
    model_type: layout for layout, types in _TYPES_BY_LAYOUT.items() for model_type in types.split()
}


def family_name(model_type: str) -> str:
    """A wrapper and its decoder, such as gemma3 and gemma3_text, are one family."""
    return model_type.removesuffix("_text")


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
        defaults = dict(zip(DIMENSION_KEYS, _WRAPPED_DIMENSIONS[family], strict=True)) | defaults
    # A key that is set to null stays so: that is how a window is switched off.
    return Settings(defaults | values), model_type


def ties_by_default(family: str) -> bool:
    """Whether the output layer is the embedding when the config does not say."""
    prefixes = "gemma cohere smollm3 starcoder2 gpt2 gpt_bigcode bloom opt lfm2"
    return family.startswith(tuple(prefixes.split())) or family in ("falcon", "mamba")
