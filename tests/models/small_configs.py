"""A small, made-up config of each family, spelt as the family's makers spell theirs."""

BASE = {
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 8,
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
    "max_position_embeddings": 32768,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 256}
LATENT = {
    "num_key_value_heads": 8,
    "kv_lora_rank": 512,
    "q_lora_rank": 256,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
DEEPSEEK = LATENT | EXPERTS | {"n_routed_experts": 8, "n_shared_experts": 1}
DEEPSEEK |= {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
DELTA_NET = {
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
}
MAMBA2 = {"mamba_n_heads": 16, "mamba_d_head": 64, "mamba_d_state": 128, "mamba_d_conv": 4}
NO_ATTENTION = {"num_attention_heads": None, "num_key_value_heads": None}


def config(model_type, architecture, *parts, **settings):
    merged = {"model_type": model_type, "architectures": [f"{architecture}ForCausalLM"], **BASE}
    for part in (*parts, settings):
        merged |= part
    return {key: value for key, value in merged.items() if value is not None}


CONFIGS = {
    "mha": config("llama", "Llama", num_key_value_heads=8),
    "gqa": config("qwen3", "Qwen3", head_dim=128),
    "mqa": config("gemma", "Gemma", num_key_value_heads=1, hidden_act="gelu_pytorch_tanh"),
    "scaled-rope": config("llama", "Llama", rope_scaling={"rope_type": "linear", "factor": 2.0}),
    "mistral": config("mistral", "Mistral"),
    "gemma2": config("gemma2", "Gemma2", num_hidden_layers=7),
    "gemma3": config(
        "gemma3_text",
        "Gemma3",
        num_hidden_layers=14,
        sliding_window=1024,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
    ),
    "gemma3n": config(
        "gemma3n_text",
        "Gemma3n",
        num_hidden_layers=20,
        num_kv_shared_layers=5,
        activation_sparsity_pattern=[0.0] * 20,
        vocab_size_per_layer_input=1024,
    ),
    "gemma4": config(
        "gemma4_text",
        "Gemma4",
        num_hidden_layers=18,
        num_key_value_heads=4,
        num_global_key_value_heads=1,
        attention_k_eq_v=True,
        num_kv_shared_layers=6,
        vocab_size_per_layer_input=1024,
    ),
    "cohere2": config("cohere2", "Cohere2", sliding_window=1024),
    "olmo3": config("olmo3", "Olmo3"),
    "exaone4": config("exaone4", "Exaone4"),
    "gpt-oss": config(
        "gpt_oss", "GptOss", num_key_value_heads=4, num_local_experts=4, num_experts_per_tok=2
    ),
    "llama4": config(
        "llama4_text",
        "Llama4",
        attention_chunk_size=2048,
        intermediate_size_mlp=1024,
        num_local_experts=4,
        num_experts_per_tok=1,
    ),
    "deepseek-v3": config("deepseek_v3", "DeepseekV3", DEEPSEEK),
    "deepseek-v3.2": config(
        "deepseek_v32",
        "DeepseekV32",
        DEEPSEEK,
        index_topk=2048,
        index_head_dim=128,
        index_n_heads=64,
    ),
    "qwen3-next": config(
        "qwen3_next",
        "Qwen3Next",
        DELTA_NET,
        EXPERTS,
        num_experts=8,
        shared_expert_intermediate_size=256,
    ),
    "qwen3.5": config("qwen3_5_text", "Qwen3_5", DELTA_NET, mamba_ssm_dtype="float32"),
    "nemotron-h": config(
        "nemotron_h",
        "NemotronH",
        hybrid_override_pattern="M-M*M-M*M-",
        num_hidden_layers=10,
        mamba_num_heads=16,
        mamba_head_dim=64,
        ssm_state_size=128,
    ),
    "granite4": config(
        "granitemoehybrid",
        "GraniteMoeHybrid",
        MAMBA2,
        EXPERTS,
        layer_types=["mamba", "mamba", "attention", "mamba"] * 2,
        num_local_experts=4,
        shared_intermediate_size=256,
    ),
    "falcon-h1": config("falcon_h1", "FalconH1", MAMBA2, head_dim=64),
    "jamba": config("jamba", "Jamba", num_hidden_layers=16, num_experts=4, num_experts_per_tok=2),
    "lfm2": config(
        "lfm2", "Lfm2", full_attn_idxs=[2, 5, 7], conv_L_cache=3, conv_dim=512, block_dim=512
    )
    | {"block_ff_dim": 1024},
    "kimi-linear": config(
        "kimi_linear",
        "KimiLinear",
        LATENT,
        q_lora_rank=None,
        mla_use_nope=True,
        linear_attn_config={
            "kda_layers": [1, 2, 3, 5, 6, 7],
            "full_attn_layers": [4, 8],
            "num_heads": 8,
            "head_dim": 128,
            "short_conv_kernel_size": 4,
        },
    ),
    "mamba": config("mamba", "Mamba", NO_ATTENTION),
    "mamba2": config("mamba2", "Mamba2", NO_ATTENTION, num_heads=16, head_dim=64),
}
