"""What the cluster is filled with."""

import json
from collections.abc import Iterator

from scenario.llm import llm_manifest
from testbed.client import Manifest

NODES = 500
NAMESPACES = [f"team-{number}" for number in range(20)]
AUTOSCALED_ONE_IN = 5

_CARDS = (("NVIDIA-L4", 23034), ("NVIDIA-L40S", 46068), ("NVIDIA-H100-80GB-HBM3", 81559))
# Qwen3-8B's shape.
_CONFIG = {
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
}


def node_name(number: int) -> str:
    return f"gpu-{number % NODES}"


def nodes(kubelet_port: int) -> Iterator[Manifest]:
    offered = {"nvidia.com/gpu": "8", "cpu": "96", "memory": "1Ti", "ephemeral-storage": "4Ti"}
    for number in range(NODES):
        product, memory_mib = _CARDS[number % len(_CARDS)]
        labels = {
            "kubernetes.io/hostname": node_name(number),
            "nvidia.com/gpu.product": product,
            "nvidia.com/gpu.memory": str(memory_mib),
            "nvidia.com/gpu.count": "8",
            # About as many as node feature discovery sets.
            **{f"feature.node.kubernetes.io/cpu-cpuid.F{flag}": "true" for flag in range(80)},
        }
        yield {
            "metadata": {"name": node_name(number), "labels": labels},
            "status": {
                "capacity": offered,
                "allocatable": offered,
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
            },
        }


def model_configs() -> Iterator[Manifest]:
    for namespace in NAMESPACES:
        metadata = {"name": "config", "namespace": namespace}
        yield {"metadata": metadata, "data": {"config.json": json.dumps(_CONFIG)}}


def deployments(count: int) -> Iterator[Manifest]:
    """No two share a plan, and each namespace has scheduling rules of its own."""
    for number in range(count):
        namespace = NAMESPACES[number % len(NAMESPACES)]
        spec: Manifest = {
            "model": {"id": "Qwen/Qwen3-8B", "configMapRef": {"name": "config"}},
            "context": {"maxTokens": 4096 + 8 * number},
            "podTemplate": {"tolerations": [{"key": namespace, "operator": "Exists"}]},
        }
        is_autoscaled = number % AUTOSCALED_ONE_IN == 0
        if is_autoscaled:
            spec["autoscaling"] = {"maxReplicas": 2}
        name = f"{'scaled' if is_autoscaled else 'fixed'}-{number}"
        yield llm_manifest(name, spec, namespace=namespace)


def unrelated_pods(count: int) -> Iterator[Manifest]:
    for number in range(count):
        namespace = NAMESPACES[number % len(NAMESPACES)]
        yield {
            "metadata": {"name": f"other-{number}", "namespace": namespace, "labels": {"app": "x"}},
            "spec": {"nodeName": node_name(number), "containers": [{"name": "x", "image": "x"}]},
        }
