"""What a model_type implies and its config.json leaves unsaid."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """Defaults of the family's class in Transformers."""

    head_size: int | None = None
    mlp_ratio: int | None = None
    # The config class has as many KV heads as query heads unless told otherwise.
    multi_head_by_default: bool = False
    multi_query_by_default: bool = False
    # A sliding window, when set, covers every layer.
    uniform_window: bool = False


_GPT = Family(multi_head_by_default=True, mlp_ratio=4)

FAMILIES = {
    "llama": Family(multi_head_by_default=True),
    "granite": Family(multi_head_by_default=True),
    "gemma": Family(head_size=256),
    "mistral": Family(uniform_window=True),
    "mixtral": Family(uniform_window=True),
    "phi3": Family(uniform_window=True, multi_head_by_default=True),
    "qwen2": Family(),
    "qwen2_moe": Family(),
    "qwen3": Family(head_size=128),
    "qwen3_moe": Family(),
    "bloom": _GPT,
    "gpt2": _GPT,
    "opt": _GPT,
    "gptj": _GPT,
    "gpt_neox": Family(multi_head_by_default=True),
    "gpt_bigcode": Family(multi_head_by_default=True, multi_query_by_default=True, mlp_ratio=4),
    "falcon": Family(multi_head_by_default=True, multi_query_by_default=True, mlp_ratio=4),
    "starcoder2": Family(uniform_window=True),
    "phimoe": Family(uniform_window=True),
    "cohere": Family(multi_head_by_default=True),
    "glm": Family(head_size=128),
    "glm4": Family(head_size=128),
    **dict.fromkeys(("olmo", "olmo2", "olmoe", "phi"), Family(multi_head_by_default=True)),
    **dict.fromkeys(
        ("chatglm", "exaone", "glm4_moe", "granitemoe", "internlm2", "minimax_m2", "stablelm"),
        Family(),
    ),
}


def traits_of(family: str) -> Family:
    return FAMILIES.get(family, Family())
