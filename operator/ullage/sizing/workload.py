"""What is to be served, apart from the GPUs that will serve it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ullage.api.pool import GpuPool
from ullage.api.spec import Dtype, KvCacheDtype, LLMDeploymentSpec
from ullage.api.units import divide_up, parse_size_bytes
from ullage.vllm.command_line import CommandLine
from ullage.vllm.rules import MemoryRules, memory_rules
from ullage.vllm.versions import EngineVersion

_DEFAULT_TYPICAL_TOKENS = 2048
# Enough to batch well, and few enough that the sampler stays small on any model.
_UNVERIFIED_SEQUENCES = 32


@dataclass(frozen=True)
class Workload:
    """The fields of the spec that decide memory. Flat, so that a lever is one `replace`."""

    max_tokens: int
    stated_typical_tokens: int | None
    concurrency: int | None
    min_tokens_per_second: int | None
    behind_gateway: bool
    reserve_percent: int
    dtype: Dtype
    quantization: str | None
    kv_cache_dtype: KvCacheDtype
    eager: bool
    offload_bytes: int
    pinned_sequences: int | None
    pinned_batch_tokens: int | None
    pinned_utilization: float | None
    pinned_cache_bytes: int | None
    block_tokens: int
    chunked_prefill: bool
    version: EngineVersion

    @classmethod
    def of(cls, spec: LLMDeploymentSpec, version: EngineVersion, extras: CommandLine) -> Self:
        pins = spec.engine.overrides
        cache, offload = pins.kv_cache_memory, spec.engine.cpu_offload
        return cls(
            max_tokens=spec.context.max_tokens,
            stated_typical_tokens=spec.context.typical_tokens,
            concurrency=spec.capacity.concurrent_requests,
            min_tokens_per_second=spec.capacity.min_tokens_per_second,
            behind_gateway=spec.gateway.enabled,
            reserve_percent=spec.gpu.reserve_percent,
            dtype=spec.model.dtype,
            quantization=spec.model.quantization,
            kv_cache_dtype=spec.engine.kv_cache_dtype,
            eager=spec.engine.enforce_eager,
            offload_bytes=parse_size_bytes(offload) if offload else 0,
            pinned_sequences=pins.max_num_seqs,
            pinned_batch_tokens=pins.max_num_batched_tokens,
            pinned_utilization=pins.gpu_memory_utilization,
            pinned_cache_bytes=parse_size_bytes(cache) if cache else None,
            block_tokens=extras.block_size or memory_rules(version).block_tokens,
            chunked_prefill=extras.enable_chunked_prefill,
            version=version,
        )

    @cached_property
    def rules(self) -> MemoryRules:
        return memory_rules(self.version)

    @property
    def typical_tokens(self) -> int:
        return self.stated_typical_tokens or min(self.max_tokens, _DEFAULT_TYPICAL_TOKENS)

    @property
    def planned_tokens(self) -> int:
        """The request length at which concurrency is declared."""
        return self.stated_typical_tokens or self.max_tokens

    @property
    def wanted_seats(self) -> int:
        return self.concurrency or 1

    @property
    def declared_sequences(self) -> int:
        return self.pinned_sequences or self.wanted_seats

    @property
    def unverified_sequences(self) -> int:
        """max-num-seqs where no seat count can be trusted."""
        sequences = self.pinned_sequences or self.concurrency or _UNVERIFIED_SEQUENCES
        return min(sequences, self.pinned_batch_tokens or sequences)

    def reserve_bytes(self, pool: GpuPool) -> int:
        return divide_up(pool.memory_bytes * self.reserve_percent, 100)


def element_bytes(dtype: Dtype) -> int:
    """`auto` is always 16 bits, because vLLM halves a float32 checkpoint."""
    return 4 if dtype == "float32" else 2
