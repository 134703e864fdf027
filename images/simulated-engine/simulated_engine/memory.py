"""The cache that some memory makes, or why it is too small."""

import math
from dataclasses import dataclass

from simulated_engine.flags import FIT_TO_CACHE, Flags
from simulated_engine.settings import GIB, Settings


class CacheTooSmall(Exception):
    """The message is vLLM's."""


@dataclass(frozen=True)
class Cache:
    blocks: int
    block_tokens: int
    block_bytes: int
    """On one GPU."""
    max_model_len: int

    @property
    def size_bytes(self) -> int:
        return self.blocks * self.block_bytes

    @property
    def concurrency(self) -> float:
        return self.blocks / math.ceil(self.max_model_len / self.block_tokens)

    @property
    def tokens(self) -> int:
        return int(self.concurrency * self.max_model_len)


def size_cache(flags: Flags, settings: Settings, available_bytes: int) -> Cache:
    halved = 2 if flags.kv_cache_dtype.startswith("fp8") else 1
    block_bytes = math.ceil(settings.kv_bytes_per_token * flags.block_size / flags.gpus / halved)
    blocks = flags.num_gpu_blocks_override or available_bytes // block_bytes
    return Cache(blocks, flags.block_size, block_bytes, _checked_length(flags, blocks, block_bytes))


def _checked_length(flags: Flags, blocks: int, block_bytes: int) -> int:
    longest_tokens = (blocks - 1) * flags.block_size  # vLLM keeps one block as a placeholder
    if longest_tokens <= 0:
        raise CacheTooSmall(
            "ValueError: No available memory for the cache blocks. "
            "Try increasing `gpu_memory_utilization` when initializing the engine."
        )
    if flags.max_model_len == FIT_TO_CACHE:
        return longest_tokens
    if flags.max_model_len > longest_tokens:
        needed_bytes = math.ceil(flags.max_model_len / flags.block_size) * block_bytes
        raise CacheTooSmall(
            "ValueError: To serve at least one request with the model's max seq len "
            f"({flags.max_model_len}), ({needed_bytes / GIB:.2f} GiB KV cache is needed, which is "
            f"larger than the available KV cache memory ({blocks * block_bytes / GIB:.2f} GiB). "
            "Based on the available memory, the estimated maximum model length is "
            f"{longest_tokens}. Try increasing `gpu_memory_utilization` or decreasing "
            "`max_model_len` when initializing the engine."
        )
    return flags.max_model_len
