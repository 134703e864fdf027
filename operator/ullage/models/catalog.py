"""Figures from popular models' config.json files, to plan them offline and without a token."""

import re
from difflib import get_close_matches

from ullage.api.base import Json
from ullage.api.facts import ModelFacts
from ullage.models.config import facts_from_settings
from ullage.models.families import DIMENSION_KEYS
from ullage.models.settings import Settings

_GATED_OWNERS = ("meta-llama", "google")
_MOST_SUGGESTIONS = 3
_LEAST_LIKENESS = 0.75


def _entry(stem: str, endings: tuple[str, ...], row: tuple[object, ...], *more: Json) -> Json:
    """The config by the id of each model that shares it."""
    config = dict(zip(("model_type", *DIMENSION_KEYS), row, strict=True), dtype="bfloat16")
    for settings in more:
        config |= settings
    return {stem + ending: config for ending in endings}


def _experts(experts: int, active: int, width: int) -> Json:
    return {"num_experts": experts, "num_experts_per_tok": active, "moe_intermediate_size": width}


def _yarn(factor: int, original_tokens: int) -> Json:
    return {"type": "yarn", "factor": factor, "original_max_position_embeddings": original_tokens}


_FP16 = {"dtype": "float16"}
_TIED = {"tie_word_embeddings": True}
_NO_WINDOW = {"sliding_window": None}
_ALONE = ("",)
_INSTRUCT = ("", "-Instruct")
_CHAT = ("-hf", "-chat-hf")
_2507 = ("-Instruct-2507", "-Thinking-2507")

_GEMMA3_ENCODER = {
    "text_config": {"model_type": "gemma3_text"},
    "mm_tokens_per_image": 256,
    "vision_config": {
        "model_type": "siglip_vision_model",
        "num_hidden_layers": 27,
        "hidden_size": 1152,
        "intermediate_size": 4304,
        "num_attention_heads": 16,
        "image_size": 896,
        "patch_size": 14,
    },
}
_LLAMA4_SCOUT = {
    "text_config": {"model_type": "llama4_text"},
    "num_local_experts": 16,
    "num_experts_per_tok": 1,
    "intermediate_size_mlp": 16384,
    "rope_scaling": {"rope_type": "llama3", "factor": 16.0},
    "vision_config": {
        "model_type": "llama4_vision_model",
        "num_hidden_layers": 34,
        "hidden_size": 1408,
        "intermediate_size": 5632,
        "num_attention_heads": 16,
        "image_size": 336,
        "patch_size": 14,
        "pixel_shuffle_ratio": 0.5,
        "projector_input_dim": 4096,
        "projector_output_dim": 4096,
        "vision_output_dim": 4096,
    },
}
_GPT_OSS = {
    "attention_bias": True,
    "num_experts_per_tok": 4,
    "rope_scaling": _yarn(32, 4096),
    "quantization_config": {
        "quant_method": "mxfp4",
        "modules_to_not_convert": [
            "model.layers.*.self_attn",
            "model.layers.*.mlp.router",
            "model.embed_tokens",
            "lm_head",
        ],
    },
}
_DEEPSEEK_V3 = {
    **_experts(256, 8, 2048),
    "n_shared_experts": 1,
    "first_k_dense_replace": 3,
    "kv_lora_rank": 512,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "rope_scaling": _yarn(40, 4096),
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}
_QWEN3_NEXT = {
    **_experts(512, 10, 512),
    "shared_expert_intermediate_size": 512,
    "partial_rotary_factor": 0.25,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
}

# Each row has the model_type, and then the sizes in the order of DIMENSION_KEYS.
# fmt: off
ENTRIES = (
    _entry("meta-llama/Llama-2-7b", _CHAT,
           ("llama", 32, 4096, 11008, 32, 32, 128, 32000, 4096), _FP16),
    _entry("meta-llama/Llama-2-13b", _CHAT,
           ("llama", 40, 5120, 13824, 40, 40, 128, 32000, 4096), _FP16),
    _entry("meta-llama/Llama-2-70b", _CHAT,
           ("llama", 80, 8192, 28672, 64, 8, 128, 32000, 4096), _FP16),
    _entry("meta-llama/Llama-3.1-8B", _INSTRUCT,
           ("llama", 32, 4096, 14336, 32, 8, 128, 128256, 131072)),
    _entry("meta-llama/Llama-3.1-70B", _INSTRUCT,
           ("llama", 80, 8192, 28672, 64, 8, 128, 128256, 131072)),
    _entry("meta-llama/Llama-3.1-405B", _INSTRUCT,
           ("llama", 126, 16384, 53248, 128, 8, 128, 128256, 131072)),
    _entry("meta-llama/Llama-3.2-1B", _INSTRUCT,
           ("llama", 16, 2048, 8192, 32, 8, 64, 128256, 131072), _TIED),
    _entry("meta-llama/Llama-3.2-3B", _INSTRUCT,
           ("llama", 28, 3072, 8192, 24, 8, 128, 128256, 131072), _TIED),
    _entry("meta-llama/Llama-3.3-70B-Instruct", _ALONE,
           ("llama", 80, 8192, 28672, 64, 8, 128, 128256, 131072)),
    _entry("meta-llama/Llama-4-Scout-17B-16E", ("-Instruct",),
           ("llama4", 48, 5120, 8192, 40, 8, 128, 202048, 10485760), _LLAMA4_SCOUT),
    _entry("Qwen/Qwen2.5-7B-Instruct", _ALONE,
           ("qwen2", 28, 3584, 18944, 28, 4, 128, 152064, 32768)),
    _entry("Qwen/Qwen2.5-7B", _ALONE,
           ("qwen2", 28, 3584, 18944, 28, 4, 128, 152064, 131072)),
    _entry("Qwen/Qwen3-0.6B", _ALONE,
           ("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 40960), _TIED),
    _entry("Qwen/Qwen3-1.7B", _ALONE,
           ("qwen3", 28, 2048, 6144, 16, 8, 128, 151936, 40960), _TIED),
    _entry("Qwen/Qwen3-4B", _ALONE,
           ("qwen3", 36, 2560, 9728, 32, 8, 128, 151936, 40960), _TIED),
    _entry("Qwen/Qwen3-8B", _ALONE,
           ("qwen3", 36, 4096, 12288, 32, 8, 128, 151936, 40960)),
    _entry("Qwen/Qwen3-14B", _ALONE,
           ("qwen3", 40, 5120, 17408, 40, 8, 128, 151936, 40960)),
    _entry("Qwen/Qwen3-32B", _ALONE,
           ("qwen3", 64, 5120, 25600, 64, 8, 128, 151936, 40960)),
    _entry("Qwen/Qwen3-30B-A3B", _ALONE,
           ("qwen3_moe", 48, 2048, 6144, 32, 4, 128, 151936, 40960), _experts(128, 8, 768)),
    _entry("Qwen/Qwen3-30B-A3B", _2507,
           ("qwen3_moe", 48, 2048, 6144, 32, 4, 128, 151936, 262144), _experts(128, 8, 768)),
    _entry("Qwen/Qwen3-235B-A22B", _ALONE,
           ("qwen3_moe", 94, 4096, 12288, 64, 4, 128, 151936, 40960), _experts(128, 8, 1536)),
    _entry("Qwen/Qwen3-Next-80B-A3B", ("-Instruct", "-Thinking"),
           ("qwen3_next", 48, 2048, 5120, 16, 2, 256, 151936, 262144), _QWEN3_NEXT),
    _entry("openai/gpt-oss-20b", _ALONE,
           ("gpt_oss", 24, 2880, 2880, 64, 8, 64, 201088, 131072),
           _GPT_OSS, {"num_local_experts": 32}),
    _entry("openai/gpt-oss-120b", _ALONE,
           ("gpt_oss", 36, 2880, 2880, 64, 8, 64, 201088, 131072),
           _GPT_OSS, {"num_local_experts": 128}),
    _entry("deepseek-ai/DeepSeek", ("-V3", "-R1"),
           ("deepseek_v3", 61, 7168, 18432, 128, 128, 192, 129280, 163840), _DEEPSEEK_V3),
    _entry("mistralai/Mistral-7B-v0.1", _ALONE,
           ("mistral", 32, 4096, 14336, 32, 8, 128, 32000, 32768), {"sliding_window": 4096}),
    _entry("mistralai/Mistral-Nemo-Instruct-2407", _ALONE,
           ("mistral", 40, 5120, 14336, 32, 8, 128, 131072, 131072), _NO_WINDOW),
    _entry("mistralai/Mixtral-8x7B", ("-v0.1", "-Instruct-v0.1"),
           ("mixtral", 32, 4096, 14336, 32, 8, 128, 32000, 32768), _experts(8, 2, 14336)),
    _entry("google/gemma-7b", ("", "-it"),
           ("gemma", 28, 3072, 24576, 16, 16, 256, 256000, 8192), _TIED),
    _entry("google/gemma-2-2b-it", _ALONE,
           ("gemma2", 26, 2304, 9216, 8, 4, 256, 256000, 8192), _TIED),
    _entry("google/gemma-3-1b-it", _ALONE,
           ("gemma3_text", 26, 1152, 6912, 4, 1, 256, 262144, 32768),
           _TIED, {"sliding_window": 512}),
    _entry("google/gemma-3-27b-it", _ALONE,
           ("gemma3", 62, 5376, 21504, 32, 16, 128, 262208, 131072), _TIED, _GEMMA3_ENCODER,
           {"sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
    _entry("ibm-granite/granite-3.3-8b-instruct", _ALONE,
           ("granite", 40, 4096, 12800, 32, 8, 128, 49159, 131072), _TIED),
    _entry("HuggingFaceTB/SmolLM2-135M", _INSTRUCT,
           ("llama", 30, 576, 1536, 9, 3, 64, 49152, 8192), _TIED),
)
# fmt: on
CONFIG_BY_ID = {model_id: config for entry in ENTRIES for model_id, config in entry.items()}
_CONFIG_BY_KEY = {model_id.lower(): config for model_id, config in CONFIG_BY_ID.items()}


def catalog_facts(model_id: str) -> ModelFacts | None:
    # Meta renamed these repositories.
    key = model_id.lower().replace("meta-llama/meta-llama-3.1-", "meta-llama/llama-3.1-")
    if key not in _CONFIG_BY_KEY:
        return None
    facts = facts_from_settings(Settings(_CONFIG_BY_KEY[key]), "catalog")
    return facts.model_copy(update={"gated": key.partition("/")[0] in _GATED_OWNERS})


def similar_ids(text: str) -> list[str]:
    """Up to three catalog ids that `text` may have meant, best first. The owner is optional."""
    wanted = _bare_name(text)
    id_by_name = {_bare_name(model_id): model_id for model_id in CONFIG_BY_ID}
    # A name that merely goes on, such as with -Instruct, beats one that differs in a digit.
    longer = [name for name in id_by_name if len(wanted) >= 4 and name.startswith(wanted)]
    names = sorted(longer, key=len) or get_close_matches(wanted, id_by_name, cutoff=_LEAST_LIKENESS)
    return [id_by_name[name] for name in names[:_MOST_SUGGESTIONS]]


def _bare_name(model_id: str) -> str:
    name = model_id.rpartition("/")[2].lower().removeprefix("meta-")
    return re.sub(r"[^a-z0-9]", "", name)
