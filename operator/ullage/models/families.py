"""What a model_type implies and its config.json leaves unsaid."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """A decoder in which every layer has one attention block of the same size."""

    tied_by_default: bool = False
    head_size: int | None = None
    mlp_ratio: int | None = None
    # The config class has as many KV heads as query heads unless told otherwise.
    multi_head_by_default: bool = False
    multi_query_by_default: bool = False
    # A sliding window, when set, covers every layer.
    uniform_window: bool = False
    # Two norms and a three-matrix MLP a layer, so that the parameters can be counted.
    llama_layout: bool = False
    qkv_bias: bool = False
    qk_norm: bool = False


_GPT = Family(tied_by_default=True, multi_head_by_default=True, mlp_ratio=4)

FAMILIES = {
    "llama": Family(llama_layout=True, multi_head_by_default=True),
    "granite": Family(llama_layout=True, multi_head_by_default=True),
    "gemma": Family(llama_layout=True, tied_by_default=True, head_size=256),
    "mistral": Family(llama_layout=True, uniform_window=True),
    "mixtral": Family(llama_layout=True, uniform_window=True),
    "phi3": Family(llama_layout=True, uniform_window=True, multi_head_by_default=True),
    "qwen2": Family(llama_layout=True, qkv_bias=True),
    "qwen2_moe": Family(llama_layout=True, qkv_bias=True),
    "qwen3": Family(llama_layout=True, qk_norm=True, head_size=128),
    "qwen3_moe": Family(llama_layout=True, qk_norm=True),
    "bloom": _GPT,
    "gpt2": _GPT,
    "opt": _GPT,
    "gptj": Family(multi_head_by_default=True, mlp_ratio=4),
    "gpt_neox": Family(multi_head_by_default=True),
    "gpt_bigcode": Family(
        tied_by_default=True, multi_head_by_default=True, multi_query_by_default=True, mlp_ratio=4
    ),
    "falcon": Family(
        tied_by_default=True, multi_head_by_default=True, multi_query_by_default=True, mlp_ratio=4
    ),
    "starcoder2": Family(tied_by_default=True, uniform_window=True),
    "phimoe": Family(uniform_window=True),
    "cohere": Family(tied_by_default=True, multi_head_by_default=True),
    "glm": Family(head_size=128),
    "glm4": Family(head_size=128),
    **dict.fromkeys(("olmo", "olmo2", "olmoe", "phi"), Family(multi_head_by_default=True)),
    **dict.fromkeys(
        ("chatglm", "exaone", "glm4_moe", "granitemoe", "internlm2", "minimax_m2", "stablelm"),
        Family(),
    ),
}
