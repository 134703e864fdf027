"""How large the cache comes out, or why the engine cannot start.

The runtime figures are rough on purpose: they are invented, and are no evidence for a plan.
"""

import math
from dataclasses import dataclass

from simulated_engine.flags import FIT_TO_CACHE, Flags
from simulated_engine.settings import GIB, Settings

_DRIVER_BYTES = GIB // 4
_GRAPH_BYTES = GIB // 2
_PEAK_BYTES_PER_BATCHED_TOKEN = 96 * 1024
_PEAK_BYTES_PER_SEQUENCE = 1200 * 1024


class StartupError(Exception):
    """The message is the last line of the engine's log."""


@dataclass(frozen=True)
class Cache:
    """Bytes are for one GPU."""

    weights_bytes: int
    graph_bytes: int
    available_bytes: int
    blocks: int
    block_tokens: int
    max_model_len: int

    @property
    def concurrency(self) -> float:
        return self.blocks / math.ceil(self.max_model_len / self.block_tokens)

    @property
    def tokens(self) -> int:
        return int(self.concurrency * self.max_model_len)


def size_cache(flags: Flags, settings: Settings) -> Cache:
    if flags.max_num_batched_tokens < flags.max_num_seqs:
        raise StartupError(
            f"ValueError: max_num_batched_tokens ({flags.max_num_batched_tokens}) must be "
            f"greater than or equal to max_num_seqs ({flags.max_num_seqs})."
        )
    gpus = flags.tensor_parallel_size * flags.pipeline_parallel_size
    weights_bytes = settings.weights_bytes // gpus
    graph_bytes = 0 if flags.enforce_eager else _GRAPH_BYTES
    halved = 2 if flags.kv_cache_dtype.startswith("fp8") else 1
    block_bytes = math.ceil(settings.kv_bytes_per_token * flags.block_size / gpus / halved)
    if flags.num_gpu_blocks_override:
        available_bytes = flags.num_gpu_blocks_override * block_bytes
    else:
        available_bytes = flags.kv_cache_memory_bytes or (
            math.ceil(settings.gpu_memory_bytes * (flags.gpu_memory_utilization or 1))
            - weights_bytes
            - _runtime_bytes(flags)
            - (graph_bytes if settings.release >= (0, 20) else 0)
        )
    blocks = available_bytes // block_bytes
    max_model_len = _checked_length(flags, blocks, block_bytes, available_bytes)
    return Cache(
        weights_bytes, graph_bytes, available_bytes, blocks, flags.block_size, max_model_len
    )


def _runtime_bytes(flags: Flags) -> int:
    return (
        _DRIVER_BYTES
        + flags.max_num_batched_tokens * _PEAK_BYTES_PER_BATCHED_TOKEN
        + flags.max_num_seqs * _PEAK_BYTES_PER_SEQUENCE
    )


def _checked_length(flags: Flags, blocks: int, block_bytes: int, available_bytes: int) -> int:
    longest_tokens = (blocks - 1) * flags.block_size  # vLLM keeps one block as a placeholder
    if longest_tokens <= 0:
        raise StartupError(
            "ValueError: No available memory for the cache blocks. "
            "Try increasing `gpu_memory_utilization` when initializing the engine."
        )
    if flags.max_model_len == FIT_TO_CACHE:
        return longest_tokens
    if flags.max_model_len > longest_tokens:
        needed_bytes = math.ceil(flags.max_model_len / flags.block_size) * block_bytes
        raise StartupError(
            "ValueError: To serve at least one request with the model's max seq len "
            f"({flags.max_model_len}), ({needed_bytes / GIB:.2f} GiB KV cache is needed, which is "
            f"larger than the available KV cache memory ({available_bytes / GIB:.2f} GiB). Based "
            f"on the available memory, the estimated maximum model length is {longest_tokens}. "
            "Try increasing `gpu_memory_utilization` or decreasing `max_model_len` when "
            "initializing the engine."
        )
    return flags.max_model_len
