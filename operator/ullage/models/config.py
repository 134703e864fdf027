"""From a config.json, however its family spells things, to normalised facts."""

from ullage.api.facts import FactsSource, ModelFacts, ModelShape
from ullage.models.attention import LATENT_FAMILIES, Heads, attention_layers, read_heads
from ullage.models.cache_precision import fp8_cache_by
from ullage.models.context import ContextLimit, context_limit
from ullage.models.decoder import (
    family_name,
    has_known_defaults,
    read_decoder,
    read_hidden_size,
    read_vocabulary_size,
)
from ullage.models.families import FAMILIES, traits_of
from ullage.models.features import Unsupported, mentions_encoder, unsupported_features
from ullage.models.layer_kinds import ignores_window, layer_kinds, window_tokens
from ullage.models.layouts import LAYOUTS
from ullage.models.parts import derived_weights, read_parts
from ullage.models.settings import InvalidConfig, MissingSetting, Settings, parse_settings
from ullage.models.state import STATE_FAMILIES, state_layers

_DTYPE_BY_ALIAS = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "half": "float16",
    "fp32": "float32",
    "float": "float32",
}
_UNSTATED_CONTEXT_TOKENS = 2048
# Families that Ullage knows, and whose config or tokenizer has no class in Transformers.
_WITH_OWN_CODE = ("chatglm", "exaone", "internlm2", "kimi_k2", "kimi_linear")


def facts_from_config(config_json: str | bytes, source: FactsSource) -> ModelFacts:
    return facts_from_settings(parse_settings(config_json), source)


def facts_from_settings(root: Settings, source: FactsSource) -> ModelFacts:
    config, model_type = read_decoder(root)
    if features := unsupported_features(config, model_type):
        return _unsupported(source, model_type, features)
    assumptions: list[str] = []
    try:
        shape = _shape(root, config, model_type, assumptions)
        weights_bytes = derived_weights(root, config, shape)
    except Unsupported as feature:
        return _unsupported(source, model_type, [str(feature)])
    except MissingSetting as missing:
        if _is_known(model_type):
            raise
        # The file may well be right, in a spelling that only the model's own code knows.
        return _unsupported(source, model_type, [f"an unfamiliar config without {missing.key}"])
    return ModelFacts(
        source=source,
        shape=shape,
        weights_bytes=weights_bytes,
        weights_source="config" if weights_bytes else None,
        remote_code=_needs_remote_code(root, model_type) or None,
        assumptions=[*_unknown_parts(config, shape), *assumptions],
    )


def _unsupported(source: FactsSource, model_type: str, features: list[str]) -> ModelFacts:
    named = " and ".join(dict.fromkeys(features))
    return ModelFacts(source=source, unsupported=f"this {model_type} model has {named}")


def _is_known(model_type: str) -> bool:
    known = (FAMILIES, LATENT_FAMILIES, STATE_FAMILIES)
    names = (model_type, family_name(model_type))
    return has_known_defaults(model_type) or any(name in each for name in names for each in known)


def _needs_remote_code(root: Settings, model_type: str) -> bool:
    """Many repositories keep an auto_map that Transformers has since made needless."""
    is_built_in = _is_known(model_type) or family_name(model_type) in LAYOUTS
    return bool(root.get("auto_map")) and (model_type in _WITH_OWN_CODE or not is_built_in)


def _shape(root: Settings, config: Settings, model_type: str, assumptions: list[str]) -> ModelShape:
    family = family_name(model_type)
    kinds = layer_kinds(config, family)
    state = state_layers(config, family, kinds)
    hidden_size = read_hidden_size(config)
    if state and set(kinds) <= {"state", "none"}:
        # Without attention, the mixer's heads are what the GPUs divide.
        heads = Heads(state.heads, state.heads, max(1, hidden_size // state.heads))
    else:
        heads = read_heads(config, traits_of(family), hidden_size, assumptions)
    attention = attention_layers(config, family, kinds, heads)
    if not attention and not state:
        raise Unsupported("no layer that keeps a cache")
    context = _context(config, model_type, assumptions)
    if ignores_window(config, kinds) and window_tokens(config) < context.tokens:
        assumptions.append(
            f"The sliding window of {window_tokens(config):,} tokens is sized as full attention, "
            "so longer requests may need less cache than planned."
        )
    return ModelShape(
        model_type=model_type,
        dtype=_dtype(config, assumptions),
        max_context_tokens=context.tokens,
        yarn_context_tokens=context.yarn_tokens,
        layers=len(kinds),
        hidden_size=hidden_size,
        attention_heads=heads.query,
        kv_heads=heads.key_value,
        head_size=heads.size,
        vocabulary_size=read_vocabulary_size(config),
        attention_layers=attention,
        state_layers=state,
        fp8_cache_by=fp8_cache_by(config, assumptions),
        **read_parts(root, config, model_type),
    )


def _unknown_parts(config: Settings, shape: ModelShape) -> list[str]:
    notes = []
    if not _is_known(shape.model_type):
        kinds = " and ".join(dict.fromkeys(layers.kind for layers in shape.attention_layers))
        notes.append(
            f"Ullage does not know the model type {shape.model_type}. Its config shows nothing "
            f"but {kinds} attention, so it is sized as that."
        )
    if mentions_encoder(config) and shape.encoder is None:
        notes.append(
            "Ullage cannot read the model's vision or audio tower, so the memory that it takes "
            "while it runs is not counted."
        )
    return notes


def _context(config: Settings, model_type: str, assumptions: list[str]) -> ContextLimit:
    if limit := context_limit(config, model_type):
        return limit
    assumptions.append(
        f"config.json states no longest context, so it is taken as vLLM's default of "
        f"{_UNSTATED_CONTEXT_TOKENS:,} tokens."
    )
    return ContextLimit(_UNSTATED_CONTEXT_TOKENS)


def _dtype(config: Settings, assumptions: list[str]) -> str:
    stated = (config.name("dtype", "torch_dtype") or "auto").lower().removeprefix("torch.")
    dtype = _DTYPE_BY_ALIAS.get(stated, stated)
    if dtype in _DTYPE_BY_ALIAS.values():
        return dtype
    if dtype != "auto":
        raise InvalidConfig(f"sets the dtype to {dtype}, not to bfloat16, float16 or float32")
    assumptions.append("config.json states no dtype, so it is taken as bfloat16.")
    return "bfloat16"
