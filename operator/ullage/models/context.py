"""The longest context that vLLM accepts for a model."""

from dataclasses import dataclass

from ullage.models.settings import MOST_CONTEXT_TOKENS, Settings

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


@dataclass(frozen=True)
class ContextLimit:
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
    rope = _deciding_rope(config)
    rope_type = rope.name("rope_type", "type")
    factor = rope.factor("factor") or 1.0
    if rope_type in _YARN:
        original_tokens = rope.count("original_max_position_embeddings", most=MOST_CONTEXT_TOKENS)
        return ContextLimit(stated_tokens, _scaled(original_tokens or stated_tokens, factor))
    if rope_type in _ALREADY_SCALED:
        return ContextLimit(stated_tokens)
    return ContextLimit(_scaled(stated_tokens, factor))


def rope_settings(config: Settings) -> Settings:
    return config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")


def _deciding_rope(config: Settings) -> Settings:
    """Where each kind of layer has settings of its own, the last with a factor decides."""
    rope = rope_settings(config)
    by_kind = [rope.section(key) for key in rope.values if key.endswith("_attention")]
    return next((each for each in reversed(by_kind) if each.get("factor")), rope)


def _scaled(tokens: int, factor: float) -> int:
    return max(1, int(tokens * factor))
