"""What a request costs in the KV cache of one GPU.

vLLM keeps one pool of equal blocks. It deals the layers into groups of one kind and one size, and
a request takes blocks from the pool for each group.
"""

from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from ullage.api.facts import AttentionLayers, ModelShape, StateLayers
from ullage.api.units import divide_up
from ullage.models.weights import ELEMENT_BYTES
from ullage.sizing.workload import Workload, element_bytes
from ullage.vllm.rules import BatchLimits

# Block sizes that kernels ask for.
_KERNEL_BLOCK_TOKENS = {"indexer": 64, "blockIndexer": 128}
_CHECKPOINT_BLOCK_TOKENS = 64
_LATENT_HYBRID_BLOCK_TOKENS = 128
_HOPPER_CAPABILITY = 9.0

# 8-bit values that share one float32 scale.
_SCALED_VALUES = 128
# The positional part of a latent record, which sparse attention keeps at 16 bits.
_ROTARY_ELEMENTS = 64


class _Attention(NamedTuple):
    """The groups of one kind of attention layer."""

    layers: AttentionLayers
    groups: int
    block_tokens: int
    layers_token_bytes: int
    """One token in all of these layers, without padding."""
    in_flight_tokens: int

    @property
    def window_tokens(self) -> int | None:
        return self.layers.window_tokens

    def held_tokens(self, tokens: int) -> int:
        if (window := self.window_tokens) is None:
            return tokens
        # A sliding window includes the first of the tokens in flight.
        return min(tokens, window + self.in_flight_tokens - (self.layers.kind == "sliding"))

    def blocks(self, tokens: int) -> int:
        whole_blocks = divide_up(self.held_tokens(tokens), self.block_tokens)
        # A sliding window need not begin where a block does.
        return self.groups * (whole_blocks + (self.layers.kind == "sliding"))


@dataclass(frozen=True)
class CacheGeometry:
    """Blocks and their sizes. A request counts at its peak, as vLLM counts it."""

    max_tokens: int
    block_tokens: int
    block_bytes: int
    attention: tuple[_Attention, ...]
    state_blocks: int = 0
    layers_state_bytes: int = 0
    caps_sequences: bool = False

    @property
    def bytes_per_token(self) -> int:
        """At full context, with padding and state, and before rounding to blocks."""
        held_bytes = self.state_blocks * self.block_bytes + sum(
            each.groups * each.held_tokens(self.max_tokens) * self.block_bytes // each.block_tokens
            for each in self.attention
        )
        return divide_up(held_bytes, self.max_tokens)

    def request_blocks(self, tokens: int) -> int:
        return self.state_blocks + sum(each.blocks(tokens) for each in self.attention)

    def request_bytes(self, tokens: int) -> int:
        return self.request_blocks(tokens) * self.block_bytes

    def seats(self, cache_bytes: int, tokens: int) -> int:
        """vLLM keeps one block of the pool as a placeholder."""
        return max(0, cache_bytes - self.block_bytes) // self.request_bytes(tokens)

    def needed_bytes(self, seats: int, tokens: int) -> int:
        return seats * self.request_bytes(tokens) + self.block_bytes

    def most_sequences(self, cache_bytes: int) -> int | None:
        """A max-num-seqs above this stops vLLM. None where any value starts."""
        return self._blocks(cache_bytes) if self.caps_sequences else None

    def read_bytes(self, tokens: int) -> int:
        """What one decoding step reads for a request of this length, at most."""
        return self.layers_state_bytes + sum(
            min(tokens, each.window_tokens or tokens) * each.layers_token_bytes
            for each in self.attention
        )

    def tokens(self, cache_bytes: int) -> int:
        """As vLLM reports them: the concurrency times the context."""
        return self._blocks(cache_bytes) * self.max_tokens // self.request_blocks(self.max_tokens)

    def _blocks(self, cache_bytes: int) -> int:
        return max(0, cache_bytes) // self.block_bytes


def cache_geometry(
    shape: ModelShape, workload: Workload, gpus: int, batch: BatchLimits, capability: str | None
) -> CacheGeometry:
    """Without the GPU's compute capability, the layout is that of the GPUs that need most."""
    rules, state = workload.rules, shape.state_layers
    kinds, in_flight_tokens = shape.attention_layers, rules.batches_in_flight * batch.tokens
    if shape.has_layers("chunked") and not rules.frees_chunks:
        kinds = [each.model_copy(update={"kind": "full", "window_tokens": None}) for each in kinds]
    sized = [(layers, _token_bytes(layers, shape, workload, gpus)) for layers in kinds]
    block_tokens = lcm(workload.block_tokens, *(_KERNEL_BLOCK_TOKENS.get(k.kind, 1) for k in kinds))

    if not state and len({layers.window_tokens for layers in kinds}) == 1:
        # Layers that hold the same tokens form one group, whatever their sizes.
        all_bytes = sum(layers.count * size for layers, size in sized)
        only = _Attention(kinds[0], 1, block_tokens, all_bytes, in_flight_tokens)
        return CacheGeometry(workload.max_tokens, block_tokens, block_tokens * all_bytes, (only,))

    widest_bytes = max((size for _, size in sized), default=0)
    one_state_bytes = _state_bytes(state, workload, gpus) if state else 0
    is_hopper = capability is None or float(capability) >= _HOPPER_CAPABILITY
    checkpointed = rules.hopper_checkpointed_states if is_hopper else rules.checkpointed_states
    checkpoints = state is not None and state.kind in checkpointed
    if state and sized:
        # The block grows until one layer's page of tokens can hold one layer's state instead.
        if shape.has_layers("latent"):
            block_tokens = max(block_tokens, _LATENT_HYBRID_BLOCK_TOKENS)
        elif checkpoints and state.kind == "deltaNet":
            block_tokens = lcm(block_tokens, _CHECKPOINT_BLOCK_TOKENS)
        block_tokens *= divide_up(one_state_bytes, block_tokens * widest_bytes)
    page_bytes = block_tokens * widest_bytes or one_state_bytes

    counts = [layers.count for layers in kinds] + ([state.count] if state else [])
    is_even = max(counts) < min(counts) * rules.even_group_ratio
    group_layers = max(counts) if is_even else min(counts)
    attention = tuple(
        _Attention(
            layers,
            divide_up(layers.count, group_layers),
            # A narrower layer takes more tokens into the same page, or else is padded.
            block_tokens * (1 if widest_bytes % size else widest_bytes // size),
            layers.count * size,
            in_flight_tokens,
        )
        for layers, size in sized
    )
    state_count = state.count if state else 0
    # Without attention layers vLLM caches no prefixes, and keeps the running state alone.
    group_state_blocks = rules.state_blocks + checkpoints if sized else 1
    return CacheGeometry(
        max_tokens=workload.max_tokens,
        block_tokens=block_tokens,
        block_bytes=group_layers * page_bytes,
        attention=attention,
        state_blocks=divide_up(state_count, group_layers) * group_state_blocks,
        layers_state_bytes=state_count * one_state_bytes,
        caps_sequences=bool(state) and rules.caps_sequences and not workload.eager,
    )


def has_8_bit_cache(shape: ModelShape, workload: Workload) -> bool:
    """Whether the declaration or the checkpoint itself asks for one."""
    if workload.kv_cache_dtype != "auto":
        return True
    if shape.fp8_cache_by == "compressed-tensors" and shape.has_layers("latent"):
        return False
    return shape.fp8_cache_by in workload.rules.fp8_cache_methods


def _token_bytes(layers: AttentionLayers, shape: ModelShape, workload: Workload, gpus: int) -> int:
    """What one layer stores of one token."""
    if layers.kind == "indexer":
        return _with_scales(layers.head_elements)
    if layers.kind == "blockIndexer":
        return 2 * layers.head_elements
    # With more GPUs than KV heads, each GPU keeps a copy of one head.
    elements = max(1, layers.kv_heads // gpus) * layers.head_elements
    if not has_8_bit_cache(shape, workload):
        return elements * element_bytes(workload.dtype)
    if shape.has_layers("indexer"):
        return _with_scales(max(0, elements - _ROTARY_ELEMENTS)) + 2 * _ROTARY_ELEMENTS
    return elements


def _state_bytes(state: StateLayers, workload: Workload, gpus: int) -> int:
    """An 8-bit cache leaves the state as it is."""
    width = element_bytes(workload.dtype)
    recurrent_width = width
    if state.kind != "mamba2" or workload.rules.reads_mamba2_dtype:
        recurrent_width = ELEMENT_BYTES.get(state.recurrent_dtype or "", width)
    split_bytes = state.convolution_elements * width + state.recurrent_elements * recurrent_width
    return max(1, split_bytes // gpus + state.shared_elements * width)


def _with_scales(elements: int) -> int:
    return elements + elements // _SCALED_VALUES * 4
