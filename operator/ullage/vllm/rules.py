"""How each vLLM version spends GPU memory.

docs/benchmarks/accuracy.md gives the basis of each rule, and docs/reference/models.md the formulas
of the cache.
"""

from functools import cache
from typing import NamedTuple

from ullage.api.facts import ModelShape
from ullage.api.pool import GpuPool
from ullage.api.units import GIB
from ullage.vllm.versions import EngineVersion

_YARN_FACTOR_IGNORED_SINCE = EngineVersion(0, 30)

# The newer model runner became the default family by family.
_NEW_RUNNER_SINCE = {
    "qwen3": EngineVersion(0, 22),
    **dict.fromkeys(("llama", "mistral"), EngineVersion(0, 23)),
    **dict.fromkeys(("deepseek_v2", "granitemoe", "qwen2_moe"), EngineVersion(0, 24)),
}
_NEW_RUNNER_FOR_QUANTISED_SINCE = EngineVersion(0, 24)
_NEW_RUNNER_FOR_DENSE_SINCE = EngineVersion(0, 25)
_NEW_RUNNER_FOR_ALL_SINCE = EngineVersion(0, 29)

# From, and up to but not including. 0.33 keeps the accounting that was measured on 0.32.
_MEASURED_VERSIONS = (
    (EngineVersion(0, 10), EngineVersion(0, 20)),
    (EngineVersion(0, 32), EngineVersion(0, 34)),
)


class MemoryRules:
    """What differs between versions in runtime memory and in the layout of the cache."""

    def __init__(self, version: EngineVersion) -> None:
        def since(minor: int, patch: int = 0) -> bool:
            return version >= EngineVersion(0, minor, patch)

        def begun(first_minor_by_name: dict[str, int]) -> set[str]:
            return {name for name, minor in first_minor_by_name.items() if since(minor)}

        # The older runner's top-k and top-p sort the whole vocabulary.
        self.sorts_logits = not since(17)
        # Float32 copies of the logits that the newer runner makes while it is profiled.
        self.new_runner_logit_copies = 3 if since(33) else 0 if since(27) else 1
        # NCCL starts after vLLM has taken its baseline.
        self.counts_nccl_start = not since(11)
        # Compiling times its kernels on copies of their inputs.
        self.tunes_kernels = since(11, 1)
        # The experts' scratch memory stays allocated between steps.
        self.keeps_expert_workspace = since(14)
        # Tensor parallelism takes large workspaces on Hopper and Blackwell.
        self.fused_all_reduce = since(17)
        # Trial graphs are captured before the cache is sized.
        self.profiles_graphs = since(18)
        # The estimate from that trial counts against gpu-memory-utilization.
        self.graphs_in_budget = since(20)
        # Before this the newer runner's estimate is zero, so its graphs are not counted.
        self.new_runner_estimates_graphs = since(29)
        # All memory taken since the start counts. Trial graphs then leave no trace in it.
        self.counts_runner_buffers = since(27)
        # The cache is sized last, and gives way when less is free than was requested.
        self.sizes_after_warmup = since(34)
        self.largest_blackwell_graph_tokens = 1024 if since(28) else 512
        self.largest_default_batch_tokens = 16384 if since(28) else 8192

        self.block_tokens = 64 if since(34) else 16
        # While the commonest kind of layer is below this multiple of the rarest, it sets the group.
        self.even_group_ratio = 1.5 if since(18) else 1.25 if since(12) else 1.0
        # Chunked layers give blocks back. Otherwise they cost as much as full ones.
        self.frees_chunks = since(14)
        # Batches whose tokens a window holds beyond its own.
        self.batches_in_flight = 2 if since(26) else 1
        # Blocks of a state layer. Prefix caching keeps the last state beside the running one.
        self.state_blocks = 2 if since(28) else 1
        # Mixers that take a further block, for a state saved in the middle of a prefill.
        self.checkpointed_states = begun({"mamba2": 32, "kda": 35})
        # Those that do so on Hopper and newer GPUs, which have more kernels for it.
        self.hopper_checkpointed_states = begun({"mamba2": 32, "kda": 29, "deltaNet": 33})
        # The config sets the precision of a Mamba 2 state. Otherwise it is the model's.
        self.reads_mamba2_dtype = since(13)
        # More sequences than blocks stop a model with state layers from starting.
        self.caps_sequences = since(18)
        # Quantization methods by which a checkpoint can switch the cache to FP8.
        self.fp8_cache_methods = begun({"modelopt": 14, "compressed-tensors": 17})


memory_rules = cache(MemoryRules)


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


class BatchLimits(NamedTuple):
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
