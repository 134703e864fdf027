"""From a config.json, however its family spells things, to normalised facts."""

from ullage.api.facts import FactsSource, ModelFacts, ModelShape
from ullage.models.context import ContextLimit, context_limit
from ullage.models.families import FAMILIES, Family
from ullage.models.features import MIXED_WINDOWS, special_features, window_in_use_tokens
from ullage.models.mlp import read_mlp
from ullage.models.settings import (
    MOST_HEADS,
    MOST_LAYERS,
    MOST_VOCABULARY,
    MOST_WIDTH,
    InvalidConfig,
    MissingSetting,
    Settings,
    parse_settings,
)
from ullage.models.weights import ELEMENT_BYTES, derived_weights_bytes

_KV_HEAD_KEYS = (
    "num_key_value_heads",
    "num_kv_heads",
    "n_head_kv",
    "multi_query_group_num",
    "num_attention_groups",
)
_DTYPE_BY_ALIAS = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "half": "float16",
    "fp32": "float32",
    "float": "float32",
}
_UNSTATED_CONTEXT_TOKENS = 2048


def facts_from_config(config_json: str | bytes, source: FactsSource) -> ModelFacts:
    return facts_from_settings(parse_settings(config_json), source)


def facts_from_settings(root: Settings, source: FactsSource) -> ModelFacts:
    text = root.section("text_config").values
    config = Settings(root.values | {key: text[key] for key in text if text[key] is not None})
    model_type = config.name("model_type")
    if model_type is None:
        raise InvalidConfig("has no model_type, so it does not describe a Transformers model")
    if features := special_features(config, model_type):
        return _unsupported(source, model_type, features)
    try:
        return _read_decoder(config, model_type, source)
    except MissingSetting as missing:
        if model_type in FAMILIES:
            raise
        # The file may well be right, in a spelling that only the model's own code knows.
        return _unsupported(source, model_type, [f"an unfamiliar config without {missing.key}"])


def _unsupported(source: FactsSource, model_type: str, features: list[str]) -> ModelFacts:
    named = " and ".join(dict.fromkeys(features))
    return ModelFacts(source=source, unsupported=f"this {model_type} model has {named}")


def _read_decoder(config: Settings, model_type: str, source: FactsSource) -> ModelFacts:
    family = FAMILIES.get(model_type, Family())
    assumptions: list[str] = []
    if model_type not in FAMILIES:
        assumptions.append(
            f"Ullage does not know the model type {model_type}. Its config shows nothing but "
            "full attention, so it is sized as that."
        )

    layers = config.required_count("num_hidden_layers", "n_layer", "num_layers", most=MOST_LAYERS)
    hidden_size = config.required_count("hidden_size", "n_embd", "n_embed", most=MOST_WIDTH)
    heads = config.required_count("num_attention_heads", "n_head", most=MOST_HEADS)
    mlp = read_mlp(config, family, layers, hidden_size)
    context = _context(config, assumptions)
    shape = ModelShape(
        model_type=model_type,
        dtype=_dtype(config, assumptions),
        quantization=_quantization(config),
        max_context_tokens=context.tokens,
        yarn_context_tokens=context.yarn_tokens,
        layers=layers,
        hidden_size=hidden_size,
        intermediate_size=mlp.active_width,
        attention_heads=heads,
        kv_heads=_kv_heads(config, family, heads, assumptions),
        head_size=_head_size(config, family, hidden_size, heads),
        vocabulary_size=config.required_count(
            "vocab_size", "padded_vocab_size", most=MOST_VOCABULARY
        ),
        tied_embeddings=config.flag("tie_word_embeddings", default=family.tied_by_default),
    )

    if window_tokens := window_in_use_tokens(config, max(context.tokens, context.yarn_tokens or 0)):
        # A window on every layer only saves cache. Mixed layers are padded and can cost more.
        if not family.uniform_window:
            return _unsupported(source, model_type, [MIXED_WINDOWS])
        assumptions.append(
            f"The sliding window of {window_tokens:,} tokens is sized as full attention, so "
            "longer requests may need less cache than planned."
        )

    weights_bytes = derived_weights_bytes(shape, mlp, family)
    return ModelFacts(
        source=source,
        shape=shape,
        weights_bytes=weights_bytes,
        weights_source="config" if weights_bytes else None,
        assumptions=assumptions,
    )


def _context(config: Settings, assumptions: list[str]) -> ContextLimit:
    if limit := context_limit(config):
        return limit
    assumptions.append(
        f"config.json states no longest context, so it is taken as vLLM's default of "
        f"{_UNSTATED_CONTEXT_TOKENS:,} tokens."
    )
    return ContextLimit(_UNSTATED_CONTEXT_TOKENS)


def _dtype(config: Settings, assumptions: list[str]) -> str:
    stated = (config.name("dtype", "torch_dtype") or "auto").lower().removeprefix("torch.")
    dtype = _DTYPE_BY_ALIAS.get(stated, stated)
    if dtype in ELEMENT_BYTES:
        return dtype
    if dtype != "auto":
        raise InvalidConfig(f"sets the dtype to {dtype}, not to bfloat16, float16 or float32")
    assumptions.append("config.json states no dtype, so it is taken as bfloat16.")
    return "bfloat16"


def _quantization(config: Settings) -> str | None:
    for key in ("quantization_config", "compression_config", "quantization"):
        if not config.get(key):
            continue
        if isinstance(config.get(key), str):
            return config.name(key)
        section = config.section(key)
        if method := section.name("quant_method"):
            return method.lower()
        if section.get("load_in_4bit") or section.get("load_in_8bit"):
            return "bitsandbytes"
        return "modelopt" if section.get("quant_algo") else "unknown"
    return None


def _kv_heads(config: Settings, family: Family, heads: int, assumptions: list[str]) -> int:
    multi_query = config.flag("multi_query", default=family.multi_query_by_default)
    if multi_query and not config.flag("new_decoder_architecture"):
        return 1
    kv_heads = config.count(*_KV_HEAD_KEYS, most=MOST_HEADS)
    if kv_heads is None:
        if not family.multi_head_by_default:
            assumptions.append(
                f"config.json has no num_key_value_heads, so it is taken as {heads}, the most "
                "that it can be."
            )
        return heads
    if heads % kv_heads:
        raise InvalidConfig(f"has {heads} attention heads, no multiple of its {kv_heads} KV heads")
    return kv_heads


def _head_size(config: Settings, family: Family, hidden_size: int, heads: int) -> int:
    stated = config.count_or_zero("head_dim", "kv_channels", most=MOST_HEADS) or family.head_size
    if stated:
        return stated
    if hidden_size % heads:
        raise InvalidConfig(
            f"has no head_dim, and its {heads} attention heads do not divide its hidden size "
            f"of {hidden_size}"
        )
    return hidden_size // heads
