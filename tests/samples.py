"""Declarations and nodes that many tests start from."""

from scenario.llm import llm_manifest, merged
from ullage.api.resource import parse_resource

QWEN_8B_CONFIG = {
    "model_type": "qwen3",
    "architectures": ["Qwen3ForCausalLM"],
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 36,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "tie_word_embeddings": False,
}
_CARDS = {
    "L4": ("NVIDIA-L4", 23034, 8, 9),
    "L40S": ("NVIDIA-L40S", 46068, 8, 9),
    "H100": ("NVIDIA-H100-80GB-HBM3", 81559, 9, 0),
}


def spec_with(**changes):
    return merged({"model": {"id": "Qwen/Qwen3-8B"}, "context": {"maxTokens": 8192}}, changes)


def resource_with(name="chat", annotations=None, **changes):
    metadata = {"namespace": "team", "uid": "uid-1", "annotations": annotations}
    return parse_resource(llm_manifest(name, spec_with(**changes), **metadata))


def gpu_node(card="L4", count=1, name=None, labels=None):
    product, memory_mib, major, minor = _CARDS[card]
    discovered = {
        "product": product,
        "memory": memory_mib,
        "count": count,
        "compute.major": major,
        "compute.minor": minor,
    }
    offered = {
        "nvidia.com/gpu": str(count),
        "cpu": "32",
        "memory": "256Gi",
        "ephemeral-storage": "1Ti",
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name or card.lower(),
            "labels": {f"nvidia.com/gpu.{key}": str(value) for key, value in discovered.items()}
            | (labels or {}),
        },
        "status": {"capacity": offered, "allocatable": offered},
    }
