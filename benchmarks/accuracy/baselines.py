"""How others estimate the KV cache, in GiB a GPU. All get the logged weights."""

from collections.abc import Callable

from accuracy.startups import Startup

# The size on the box, which is what these formulas are given.
_NOMINAL_GIB = {
    "Tesla-T4": 16,
    "NVIDIA-L4": 24,
    "NVIDIA-A10G": 24,
    "NVIDIA-GeForce-RTX-3090": 24,
    "NVIDIA-GeForce-RTX-4090": 24,
    "NVIDIA-GeForce-RTX-5090": 32,
    "NVIDIA-A100-SXM4-40GB": 40,
    "NVIDIA-L40S": 48,
    "NVIDIA-A100-SXM4-80GB": 80,
    "NVIDIA-H100-80GB-HBM3": 80,
    "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition": 96,
    "NVIDIA-H200": 141,
    "NVIDIA-B200": 180,
}
_LLM_D_DENSE_ACTIVATION_GIB = {"llama": 4.8, "qwen2": 5.6, "qwen3": 5.6}


def napkin(startup: Startup) -> float:
    return _requested_gib(startup) - startup.row.observed.weights_gib


def kaito(startup: Startup) -> float:
    return _requested_gib(startup) - 1.05 * startup.row.observed.weights_gib - 2.3


def llm_d_planner(startup: Startup) -> float:
    shape, gpus = startup.shape, startup.row.tensor_parallel
    if shape.experts:
        activation_gib = 8.0
    elif shape.encoder:
        activation_gib = 2.5
    else:
        activation_gib = _LLM_D_DENSE_ACTIVATION_GIB.get(shape.model_type, 5.5)
    return napkin(startup) - activation_gib / gpus - (0.15 if gpus == 1 else 0.6)


def _requested_gib(startup: Startup) -> float:
    if startup.row.gpu not in _NOMINAL_GIB:
        raise ValueError(f"{startup.row.id}: add the nominal size of {startup.row.gpu}")
    return _NOMINAL_GIB[startup.row.gpu] * startup.row.gpu_memory_utilization


BASELINES: dict[str, Callable[[Startup], float]] = {
    "napkin": napkin,
    "KAITO": kaito,
    "llm-d-planner": llm_d_planner,
}
