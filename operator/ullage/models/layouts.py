"""The model types whose parameters Ullage can count, and how each differs from Llama."""

from dataclasses import dataclass
from typing import Literal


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
LAYOUTS = {
    model_type: layout for layout, types in _TYPES_BY_LAYOUT.items() for model_type in types.split()
}
