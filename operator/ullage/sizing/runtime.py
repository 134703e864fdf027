"""Runtime memory: the dummy step by which vLLM measures itself, its peak, and CUDA graphs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ullage.api.facts import ModelShape
from ullage.api.pool import GpuPool
from ullage.api.units import GIB, MIB
from ullage.sizing import calibration
from ullage.sizing.cache import has_8_bit_cache
from ullage.sizing.model import Model
from ullage.sizing.workload import Workload
from ullage.vllm.rules import BatchLimits, uses_new_runner

_FLOAT32_BYTES = 4

# Relative uncertainties. Tensors counted in the source and confirmed by logs leave little.
_CONFIRMED = 0.05
_COUNTED = 0.25
_SKETCHED = 0.6

_RESIDUAL_COPIES = 4  # The embedding, the residual, a layer's input and its output.
_GATED_MLP_COPIES = 3  # The gate, the up projection and their product.
_UNSORTED_LOGIT_COPIES = 3  # The logits, their probabilities and the random draw.
_TOP_K_BUFFER_ROWS = 128  # One for each multiprocessor of a large GPU.
_PROMPT_SCORING_ROWS = 1024
_LATENT_CONTEXT_TOKENS = 64 * 1024
_LATENT_HEAD_ELEMENTS = 256  # A key and a value of 128 each.
_INDEXER_BYTES_PER_CONTEXT_TOKEN = 5 * 576 * 2  # Five contexts of latents at 16 bits.
_INDEXER_LOGITS_BYTES = 512 * MIB
_PATCH_ELEMENTS = 3 * 14 * 14

_FLASHINFER_WORKSPACE_BYTES = 394 * MIB

# vLLM's own estimate and its real graphs differ by as much in logs.
_GRAPH_UNCERTAINTY = 0.5
_MIXED_GRAPH_UNCERTAINTY = 1.0
_LARGEST_GRAPH_TOKENS = 512


class Estimate(NamedTuple):
    """An amount of memory, and how much more it may turn out to be."""

    expected_bytes: float = 0.0
    uncertainty_bytes: float = 0.0

    @classmethod
    def within(cls, share: float, expected_bytes: float) -> Self:
        return cls(expected_bytes, share * expected_bytes)


@dataclass(frozen=True)
class ProfileRun:
    """One model with one set of flags on one kind of GPU. Sizes are for one GPU of `gpus`."""

    model: Model
    workload: Workload
    pool: GpuPool
    gpus: int
    batch: BatchLimits

    @property
    def shape(self) -> ModelShape:
        return self.model.shape

    @property
    def on_new_runner(self) -> bool:
        return uses_new_runner(self.shape, self.workload.version)

    @property
    def element_bytes(self) -> int:
        return self.model.element_bytes

    def activation_bytes(self, width: float) -> float:
        """A tensor of this width for each token of a full batch."""
        return self.batch.tokens * width * self.element_bytes

    @property
    def hidden_state_bytes(self) -> float:
        return self.activation_bytes(self.shape.hidden_size)

    @property
    def logits_bytes(self) -> int:
        """One float32 copy. Every GPU samples from the whole vocabulary."""
        return self.batch.sequences * self.shape.vocabulary_size * _FLOAT32_BYTES


def is_hopper_class(pool: GpuPool) -> bool:
    """Hopper and data-centre Blackwell, which cost most. So is a GPU of unknown kind taken."""
    return pool.compute_capability is None or 9 <= float(pool.compute_capability) < 11


def peak(run: ProfileRun) -> Estimate:
    """The phases follow one another, so the largest is the peak."""
    encoder_pass, media = _encoder(run)
    phase = _largest([*_decoder_phases(run), encoder_pass])
    uncertainty_bytes = math.hypot(phase.uncertainty_bytes, media.uncertainty_bytes)
    return Estimate(phase.expected_bytes + media.expected_bytes, uncertainty_bytes)


def kept_workspace(run: ProfileRun) -> Estimate:
    """Scratch memory that experts and indexers share. It stays, and so adds to every peak."""
    indexer_bytes = 0
    if run.shape.has_layers("indexer"):
        indexer_bytes = run.workload.max_tokens * _INDEXER_BYTES_PER_CONTEXT_TOKEN
    return _largest([_kept_expert_workspace(run), Estimate.within(_SKETCHED, indexer_bytes)])


def _largest(estimates: Sequence[Estimate]) -> Estimate:
    """Any of them may turn out to be the largest."""
    expected_bytes = max(estimate.expected_bytes for estimate in estimates)
    most_bytes = max(expected + uncertainty for expected, uncertainty in estimates)
    return Estimate(expected_bytes, most_bytes - expected_bytes)


def _kept_expert_workspace(run: ProfileRun) -> Estimate:
    rules = run.workload.rules
    if not rules.keeps_expert_workspace:
        return Estimate()
    workspace_bytes = _expert_workspace_bytes(run)
    if run.shape.quantization == "mxfp4":
        # Its kernels on Hopper allocate for each call. Others may keep a workspace.
        return Estimate(0, workspace_bytes)
    # Only one unquantised kernel was measured, and not with what the allocator keeps around it.
    is_measured = not (run.shape.quantization or rules.counts_runner_buffers)
    return Estimate.within(_COUNTED if is_measured else 1.0, workspace_bytes)


def _decoder_phases(run: ProfileRun) -> Iterator[Estimate]:
    rules, shape = run.workload.rules, run.shape
    yield Estimate.within(_COUNTED, _forward_bytes(run))
    sampler_share = _COUNTED if run.on_new_runner else _CONFIRMED
    yield Estimate.within(sampler_share, run.hidden_state_bytes + _sampler_bytes(run))
    if rules.tunes_kernels and not run.workload.eager and not shape.encoder:
        # A new pod has no compile cache, and timing the first kernel takes a second embedding
        # table. A model with an encoder looks its embeddings up outside the compiled code.
        table_bytes = shape.vocabulary_size * shape.hidden_size * run.element_bytes / run.gpus
        yield Estimate.within(_CONFIRMED, table_bytes + 2 * run.hidden_state_bytes)
    if rules.sizes_after_warmup:
        # Warm-up scores a prompt in slices, and the last is alive while the next is computed.
        rows = 2 * min(_PROMPT_SCORING_ROWS, run.batch.tokens)
        yield Estimate.within(_SKETCHED, rows * shape.vocabulary_size * run.element_bytes)


def _forward_bytes(run: ProfileRun) -> float:
    """The widest block of one layer, beside the residual stream."""
    shape, experts = run.shape, run.shape.experts
    width = max(experts.dense_width, experts.shared_width) if experts else shape.intermediate_size
    mlp_bytes = run.activation_bytes(_GATED_MLP_COPIES * width / run.gpus)
    if not _kept_expert_workspace(run).expected_bytes:
        mlp_bytes += _expert_workspace_bytes(run)
    block_bytes = max(mlp_bytes, _attention_bytes(run))
    return block_bytes + _RESIDUAL_COPIES * run.hidden_state_bytes


def _attention_bytes(run: ProfileRun) -> float:
    shape, workload = run.shape, run.workload
    heads = shape.attention_heads / run.gpus
    if not shape.has_layers("latent"):
        # Queries, keys and values, before and after their rotation.
        return run.activation_bytes(2 * (heads + 2 * shape.kv_heads / run.gpus) * shape.head_size)
    # Latent attention expands a stretch of context into whole keys and values.
    wanted_tokens = max(8 * workload.max_tokens, 4 * run.batch.sequences * workload.block_tokens)
    tokens = min(wanted_tokens, _LATENT_CONTEXT_TOKENS) + 2 * run.batch.tokens
    indexer_bytes = _INDEXER_LOGITS_BYTES if shape.has_layers("indexer") else 0
    return max(tokens * heads * _LATENT_HEAD_ELEMENTS * run.element_bytes, indexer_bytes)


def _expert_workspace_bytes(run: ProfileRun) -> float:
    """Two buffers with a row for each token and active expert."""
    experts, hidden_size = run.shape.experts, run.shape.hidden_size
    if not experts:
        return 0.0
    width = experts.width / run.gpus
    row_elements = max(width, hidden_size) + max(2 * width, hidden_size)
    return run.activation_bytes(experts.active * row_elements)


def _sampler_bytes(run: ProfileRun) -> float:
    rules = run.workload.rules
    # The output layer's own logits, unless they already are the float32 copy.
    own = run.element_bytes % _FLOAT32_BYTES / _FLOAT32_BYTES
    if run.on_new_runner:
        copies = own + rules.new_runner_logit_copies
    elif rules.sorts_logits:
        copies = own + calibration.FITTED.sort_copies
    else:
        copies = own + _UNSORTED_LOGIT_COPIES + min(1, _TOP_K_BUFFER_ROWS / run.batch.sequences)
    # Several GPUs gather their parts of the logits, and then put them in order.
    computing = (1 if run.gpus == 1 else 2 + 1 / run.gpus) * run.element_bytes / _FLOAT32_BYTES
    return max(copies, computing) * run.logits_bytes


def _encoder(run: ProfileRun) -> tuple[Estimate, Estimate]:
    """Its pass, and the dummy items with their embeddings, which stay until profiling ends."""
    if not (encoder := run.shape.encoder):
        return Estimate(), Estimate()
    # As many of the largest items as fit one batch.
    per_prompt = max(1, run.workload.max_tokens // encoder.item_tokens)
    items = max(1, min(run.batch.tokens // encoder.item_tokens, run.batch.sequences * per_prompt))
    width = 2 * encoder.intermediate_size / run.gpus + _RESIDUAL_COPIES * encoder.hidden_size
    elements = encoder.item_patches * _PATCH_ELEMENTS + encoder.item_tokens * run.shape.hidden_size
    return (
        Estimate.within(_SKETCHED, items * encoder.item_patches * width * run.element_bytes),
        Estimate.within(1.0, items * elements * run.element_bytes),
    )


def graphs(run: ProfileRun) -> Estimate:
    if run.workload.eager:
        return Estimate()
    shape, fitted = run.shape, calibration.FITTED
    expert_layers = shape.experts.layers if shape.experts else 0
    layers = shape.layers + expert_layers * (fitted.expert_graph_scale - 1)
    size_bytes = fitted.graph_pool_gib * GIB
    size_bytes += _graph_count(run) * layers * fitted.graph_layer_mib * MIB
    if is_hopper_class(run.pool):
        size_bytes *= fitted.hopper_graph_scale
    is_mixed = shape.experts or shape.state_layers
    return Estimate.within(_MIXED_GRAPH_UNCERTAINTY if is_mixed else _GRAPH_UNCERTAINTY, size_bytes)


def attention_workspace_bytes(run: ProfileRun) -> int:
    """FlashInfer takes it at the first real attention call, which is in graph capture if any."""
    pool = run.pool
    lacks_flash_attention = pool.capability_is_below(8.0) or (
        has_8_bit_cache(run.shape, run.workload) and not is_hopper_class(pool)
    )
    uses_flashinfer = lacks_flash_attention or _is_data_centre_blackwell(run)
    return _FLASHINFER_WORKSPACE_BYTES if uses_flashinfer else 0


def graphs_are_profiled(run: ProfileRun) -> bool:
    rules = run.workload.rules
    profiles = rules.new_runner_estimates_graphs if run.on_new_runner else rules.profiles_graphs
    return profiles and not run.workload.eager


def _graph_count(run: ProfileRun) -> int:
    """Piecewise graphs up to twice max-num-seqs tokens, and full ones for decoding."""
    largest = _LARGEST_GRAPH_TOKENS
    if _is_data_centre_blackwell(run):
        largest = run.workload.rules.largest_blackwell_graph_tokens
    piecewise = min(2 * run.batch.sequences, run.batch.tokens, largest)
    return _sizes_up_to(piecewise) + _sizes_up_to(min(run.batch.sequences, piecewise))


def _sizes_up_to(tokens: int) -> int:
    """1, 2 and 4, then every eighth to 256 and every sixteenth beyond."""
    return min(tokens, 4).bit_length() + min(tokens, 256) // 8 + max(0, tokens - 256) // 16


def _is_data_centre_blackwell(run: ProfileRun) -> bool:
    return (run.pool.compute_capability or "").startswith("10.")
