"""How each vLLM version spends GPU memory. docs/benchmarks/accuracy.md gives each basis."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ullage.api.facts import ModelShape
from ullage.api.pool import GpuPool
from ullage.api.units import GIB
from ullage.vllm.versions import EngineVersion


@dataclass(frozen=True)
class MemoryRules:
    """What differs between versions in how memory is spent. The defaults are those of 0.10."""

    sorts_logits: bool = True
    """Whether the older runner's top-k and top-p sort the whole vocabulary."""
    new_runner_logit_copies: int = 1
    """Float32 copies of the logits that the newer runner makes while it is profiled."""
    counts_nccl_start: bool = True
    """Whether NCCL starts after vLLM has taken its baseline."""
    tunes_kernels: bool = False
    """Whether compiling times its kernels on copies of their inputs."""
    keeps_expert_workspace: bool = False
    """Whether the experts' scratch memory stays allocated between steps."""
    fused_all_reduce: bool = False
    """Whether tensor parallelism takes large workspaces on Hopper and Blackwell."""
    profiles_graphs: bool = False
    """Whether trial graphs are captured before the cache is sized."""
    graphs_in_budget: bool = False
    """Whether the estimate from that trial counts against gpu-memory-utilization."""
    new_runner_estimates_graphs: bool = False
    """Before this the newer runner's estimate is zero, so its graphs are not counted."""
    counts_runner_buffers: bool = False
    """Whether all memory taken since the start counts. Trial graphs then leave no trace in it."""
    largest_blackwell_graph_tokens: int = 512
    sizes_after_warmup: bool = False
    """Whether the cache is sized last, and gives way when less is free than was requested."""
    block_tokens: int = 16
    largest_default_batch_tokens: int = 8192


_CHANGES: dict[EngineVersion, dict[str, Any]] = {
    EngineVersion(0, 11): {"counts_nccl_start": False},
    EngineVersion(0, 11, 1): {"tunes_kernels": True},
    EngineVersion(0, 14): {"keeps_expert_workspace": True},
    EngineVersion(0, 17): {"sorts_logits": False, "fused_all_reduce": True},
    EngineVersion(0, 18): {"profiles_graphs": True},
    EngineVersion(0, 20): {"graphs_in_budget": True},
    EngineVersion(0, 27): {"counts_runner_buffers": True, "new_runner_logit_copies": 0},
    EngineVersion(0, 28): {
        "largest_default_batch_tokens": 16384,
        "largest_blackwell_graph_tokens": 1024,
    },
    EngineVersion(0, 29): {"new_runner_estimates_graphs": True},
    EngineVersion(0, 33): {"new_runner_logit_copies": 3},
    EngineVersion(0, 34): {"sizes_after_warmup": True, "block_tokens": 64},
}
_YARN_FACTOR_IGNORED_SINCE = EngineVersion(0, 30)

# The newer model runner became the default family by family.
_NEW_RUNNER_SINCE = {
    "qwen3": EngineVersion(0, 22),
    "llama": EngineVersion(0, 23),
    "mistral": EngineVersion(0, 23),
    "deepseek_v2": EngineVersion(0, 24),
    "granitemoe": EngineVersion(0, 24),
    "qwen2_moe": EngineVersion(0, 24),
}
_NEW_RUNNER_FOR_QUANTISED_SINCE = EngineVersion(0, 24)
_NEW_RUNNER_FOR_DENSE_SINCE = EngineVersion(0, 25)
_NEW_RUNNER_FOR_ALL_SINCE = EngineVersion(0, 29)

# From, and up to but not including. 0.33 keeps the accounting that was measured on 0.32.
_MEASURED_VERSIONS = (
    (EngineVersion(0, 10), EngineVersion(0, 20)),
    (EngineVersion(0, 32), EngineVersion(0, 34)),
)


@cache
def memory_rules(version: EngineVersion) -> MemoryRules:
    rules = MemoryRules()
    for since, change in _CHANGES.items():
        if version >= since:
            rules = replace(rules, **change)
    return rules


def uses_new_runner(shape: ModelShape, version: EngineVersion) -> bool:
    """Which of vLLM's two model runners serves this model. They are profiled differently."""
    since = _NEW_RUNNER_SINCE.get(shape.model_type, _NEW_RUNNER_FOR_ALL_SINCE)
    if not (shape.experts or shape.state_layers):
        since = min(since, _NEW_RUNNER_FOR_DENSE_SINCE)
    if shape.encoder:
        # An encoder makes it another architecture than its decoder's.
        since = max(since, _NEW_RUNNER_FOR_DENSE_SINCE)
    if shape.quantization:
        since = max(since, _NEW_RUNNER_FOR_QUANTISED_SINCE)
    return version >= since


def measurement_gap(version: EngineVersion, pool: GpuPool) -> str | None:
    """A warning for the plan when no start-up on a real GPU backs its runtime figures."""
    if pool.is_amd:
        subject, basis = "AMD GPUs", "is carried over from NVIDIA GPUs"
    elif pool.unified_memory:
        subject, basis = "GPUs that share the host's memory", "is carried over from other GPUs"
    elif not any(first <= version < end for first, end in _MEASURED_VERSIONS):
        subject, basis = f"vLLM {version}", "follows vLLM's source and other versions"
    else:
        return None
    return (
        f"No measured start-up backs the memory rules for {subject}. Runtime memory {basis}, "
        "and the low bound is wider for it."
    )


def context_limit_tokens(shape: ModelShape, version: EngineVersion) -> int:
    if shape.yarn_context_tokens and version < _YARN_FACTOR_IGNORED_SINCE:
        return shape.yarn_context_tokens
    return shape.max_context_tokens


@dataclass(frozen=True)
class BatchLimits:
    """max-num-seqs and max-num-batched-tokens."""

    sequences: int
    tokens: int


def default_batch_limits(rules: MemoryRules, pool: GpuPool) -> BatchLimits:
    """What `vllm serve` picks for this GPU when no flag is given."""
    if pool.device_memory_bytes >= 160 * GIB:
        return BatchLimits(1024, rules.largest_default_batch_tokens)
    if pool.device_memory_bytes >= 70 * GIB and "a100" not in pool.product.lower():
        return BatchLimits(1024, 8192)
    return BatchLimits(256, 2048)
