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


def context_limit(config: Settings) -> ContextLimit | None:
    """None when the config states no length."""
    lengths = [config.count(key, most=MOST_CONTEXT_TOKENS) for key in _LENGTH_KEYS]
    stated_tokens = config.count("model_max_length", most=MOST_CONTEXT_TOKENS) or min(
        filter(None, lengths), default=None
    )
    if stated_tokens is None:
        return None
    rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
    rope_type = rope.name("rope_type", "type")
    factor = rope.factor("factor") or 1.0
    if rope_type in _YARN:
        original_tokens = rope.count("original_max_position_embeddings", most=MOST_CONTEXT_TOKENS)
        return ContextLimit(stated_tokens, _scaled(original_tokens or stated_tokens, factor))
    if rope_type in _ALREADY_SCALED:
        return ContextLimit(stated_tokens)
    return ContextLimit(_scaled(stated_tokens, factor))


def _scaled(tokens: int, factor: float) -> int:
    return max(1, int(tokens * factor))
