"""What a request costs in the KV cache of one GPU.

vLLM keeps one pool of equal blocks. It deals the layers into groups of one kind and one size, and
a request takes blocks from the pool for each group.
"""

from dataclasses import dataclass
from math import lcm
from typing import NamedTuple

from ullage.api.facts import AttentionLayers, ModelShape, StateLayers
from ullage.api.units import divide_up
from ullage.sizing.pages import state_bytes, token_bytes
from ullage.sizing.workload import Workload
from ullage.vllm.cache_rules import CacheRules, cache_rules
from ullage.vllm.rules import BatchLimits

# Block sizes that kernels ask for.
_INDEXED_BLOCK_TOKENS = {"indexer": 64, "blockIndexer": 128}
_CHECKPOINT_BLOCK_TOKENS = 64
_LATENT_HYBRID_BLOCK_TOKENS = 128
_HOPPER_CAPABILITY = 9.0


class _Attention(NamedTuple):
    """The groups of one kind of attention layer."""

    groups: int
    block_tokens: int
    layers_token_bytes: int
    """One token in all of these layers, without padding."""
    window_tokens: int | None = None
    in_flight_tokens: int = 0
    spare_blocks: int = 0
    """A sliding window need not begin where a block does."""

    def held_tokens(self, tokens: int) -> int:
        if self.window_tokens is None:
            return tokens
        return min(tokens, self.window_tokens + self.in_flight_tokens)

    def blocks(self, tokens: int) -> int:
        whole_blocks = divide_up(self.held_tokens(tokens), self.block_tokens)
        return self.groups * (whole_blocks + self.spare_blocks)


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
    shape: ModelShape,
    workload: Workload,
    gpus: int,
    batch: BatchLimits,
    capability: str | None = None,
) -> CacheGeometry:
    """Without the GPU's compute capability, the layout is that of the GPUs that need most."""
    rules, state = cache_rules(workload.version), shape.state_layers
    sized = [
        (layers, token_bytes(layers, shape, workload, gpus))
        for layers in _as_managed(shape.attention_layers, rules)
    ]
    block_tokens = lcm(
        workload.block_tokens, *(_INDEXED_BLOCK_TOKENS.get(layers.kind, 1) for layers, _ in sized)
    )

    if not state and len({layers.window_tokens for layers, _ in sized}) == 1:
        # Layers that hold the same tokens form one group, whatever their sizes.
        all_bytes = sum(layers.count * size for layers, size in sized)
        only = _attention(sized[0][0], 1, block_tokens, all_bytes, rules, batch)
        return CacheGeometry(workload.max_tokens, block_tokens, block_tokens * all_bytes, (only,))

    widest_bytes = max((size for _, size in sized), default=0)
    one_state_bytes = state_bytes(state, workload, gpus) if state else 0
    checkpoints = state is not None and _keeps_checkpoint(state, rules, capability)
    if state and sized:
        # The block grows until one layer's page of tokens can hold one layer's state instead.
        if shape.has_layers("latent"):
            block_tokens = max(block_tokens, _LATENT_HYBRID_BLOCK_TOKENS)
        elif checkpoints and state.kind == "deltaNet":
            block_tokens = lcm(block_tokens, _CHECKPOINT_BLOCK_TOKENS)
        block_tokens *= divide_up(one_state_bytes, block_tokens * widest_bytes)
    page_bytes = block_tokens * widest_bytes or one_state_bytes

    counts = [layers.count for layers, _ in sized] + ([state.count] if state else [])
    is_even = max(counts) < min(counts) * rules.even_group_ratio
    group_layers = max(counts) if is_even else min(counts)
    attention = tuple(
        _attention(
            layers,
            divide_up(layers.count, group_layers),
            # A narrower layer takes more tokens into the same page, or else is padded.
            block_tokens * (1 if widest_bytes % size else widest_bytes // size),
            layers.count * size,
            rules,
            batch,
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


def _as_managed(layers: list[AttentionLayers], rules: CacheRules) -> list[AttentionLayers]:
    if rules.frees_chunks or all(each.kind != "chunked" for each in layers):
        return layers
    return [each.model_copy(update={"kind": "full", "window_tokens": None}) for each in layers]


def _attention(
    layers: AttentionLayers,
    groups: int,
    block_tokens: int,
    layers_token_bytes: int,
    rules: CacheRules,
    batch: BatchLimits,
) -> _Attention:
    slides = layers.kind == "sliding"
    # A sliding window includes the first of the tokens in flight.
    in_flight_tokens = rules.batches_in_flight * batch.tokens - slides
    return _Attention(
        groups, block_tokens, layers_token_bytes, layers.window_tokens, in_flight_tokens, slides
    )


def _keeps_checkpoint(state: StateLayers, rules: CacheRules, capability: str | None) -> bool:
    if capability is None or float(capability) >= _HOPPER_CAPABILITY:
        return state.kind in rules.hopper_checkpointed_states
    return state.kind in rules.checkpointed_states
