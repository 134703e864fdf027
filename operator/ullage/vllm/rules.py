"""How each vLLM version spends GPU memory. docs/budget.md gives the basis of each figure."""

from dataclasses import dataclass, replace
from typing import Any

from ullage.api.facts import ModelShape
from ullage.api.pool import GpuPool
from ullage.api.units import GIB
from ullage.vllm.versions import EngineVersion


@dataclass(frozen=True)
class MemoryRules:
    sampler_copies: float
    """Float32 copies of the logits that are alive at the sampler's peak."""
    graph_scale: float
    """Cost of a CUDA graph, relative to the older model runner's."""
    rehearses_graphs: bool
    """Whether profiling captures trial graphs, which leaves driver memory behind."""
    graphs_in_budget: bool
    """Whether CUDA graphs count against gpu-memory-utilization."""
    fused_all_reduce: bool
    """Whether tensor parallelism takes large workspaces on Hopper and newer."""
    sizes_after_warmup: bool
    """Whether the cache is sized last, and gives way when less is free than was requested."""
    block_tokens: int
    largest_default_batch_tokens: int


_OLDEST_RULES = MemoryRules(
    sampler_copies=9.0,
    graph_scale=1.0,
    rehearses_graphs=False,
    graphs_in_budget=False,
    fused_all_reduce=False,
    sizes_after_warmup=False,
    block_tokens=16,
    largest_default_batch_tokens=8192,
)
_CHANGES: dict[EngineVersion, dict[str, Any]] = {
    EngineVersion(0, 17): {"sampler_copies": 3.1, "fused_all_reduce": True},
    EngineVersion(0, 18): {"rehearses_graphs": True},
    EngineVersion(0, 20): {"graphs_in_budget": True},
    EngineVersion(0, 28): {"largest_default_batch_tokens": 16384},
    EngineVersion(0, 32): {"sampler_copies": 2.0, "graph_scale": 0.5},
    EngineVersion(0, 34): {"sizes_after_warmup": True, "block_tokens": 64},
}
_YARN_FACTOR_IGNORED_SINCE = EngineVersion(0, 30)


def memory_rules(version: EngineVersion) -> MemoryRules:
    rules = _OLDEST_RULES
    for since, change in _CHANGES.items():
        if version >= since:
            rules = replace(rules, **change)
    return rules


def context_limit_tokens(shape: ModelShape, version: EngineVersion) -> int:
    if shape.yarn_context_tokens and version < _YARN_FACTOR_IGNORED_SINCE:
        return shape.yarn_context_tokens
    return shape.max_context_tokens


@dataclass(frozen=True)
class BatchLimits:
    sequences: int
    tokens: int


def default_batch_limits(rules: MemoryRules, pool: GpuPool) -> BatchLimits:
    """What `vllm serve` picks for this GPU when no flag is given."""
    if pool.device_memory_bytes >= 160 * GIB:
        return BatchLimits(1024, rules.largest_default_batch_tokens)
    if pool.device_memory_bytes >= 70 * GIB and "a100" not in pool.product.lower():
        return BatchLimits(1024, 8192)
    return BatchLimits(256, 2048)
