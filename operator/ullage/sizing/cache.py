"""What a request costs in the KV cache of one GPU."""

from dataclasses import dataclass

from ullage.api.facts import ModelShape
from ullage.sizing.workload import Workload, element_bytes
from ullage.vllm.rules import BatchLimits


@dataclass(frozen=True)
class CacheGeometry:
    """Every layer attends to the whole context, as in MHA and GQA."""

    bytes_per_token: int
    block_tokens: int

    @property
    def block_bytes(self) -> int:
        """vLLM keeps one block of the pool as a placeholder."""
        return self.block_tokens * self.bytes_per_token

    def request_bytes(self, tokens: int) -> int:
        return -(-tokens // self.block_tokens) * self.block_tokens * self.bytes_per_token

    def seats(self, cache_bytes: int, tokens: int) -> int:
        return max(0, cache_bytes - self.block_bytes) // self.request_bytes(tokens)

    def needed_bytes(self, seats: int, tokens: int) -> int:
        return seats * self.request_bytes(tokens) + self.block_bytes

    def most_sequences(self, cache_bytes: int) -> int | None:
        """A max-num-seqs above this stops vLLM. None where any value starts."""
        return None

    def read_bytes(self, tokens: int) -> int:
        """What one decoding step reads for a request of this length."""
        return tokens * self.bytes_per_token

    def tokens(self, cache_bytes: int) -> int:
        """As vLLM reports them, with the block that no request can use."""
        return cache_bytes // self.block_bytes * self.block_tokens


def cache_geometry(
    shape: ModelShape, workload: Workload, gpus: int, batch: BatchLimits
) -> CacheGeometry:
    width = element_bytes(workload.dtype) if workload.kv_cache_dtype == "auto" else 1
    # With more GPUs than KV heads, each GPU keeps a copy of one head.
    heads = max(1, shape.kv_heads // gpus)
    return CacheGeometry(2 * shape.layers * heads * shape.head_size * width, workload.block_tokens)
