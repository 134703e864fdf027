"""The most that tensors take at one time while vLLM profiles a step."""

import math
from collections.abc import Iterator, Sequence

from ullage.api.units import MIB
from ullage.sizing.calibration import Calibration
from ullage.sizing.profile_run import FLOAT32_BYTES, Estimate, ProfileRun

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


def peak(run: ProfileRun, fitted: Calibration) -> Estimate:
    """The phases follow one another, so the largest is the peak."""
    phase, media = _largest(list(_phases(run, fitted))), _encoder_items(run)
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
    return Estimate(
        expected_bytes, max(estimate.most_bytes for estimate in estimates) - expected_bytes
    )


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


def _phases(run: ProfileRun, fitted: Calibration) -> Iterator[Estimate]:
    rules, shape = run.workload.rules, run.shape
    yield Estimate.within(_COUNTED, _forward_bytes(run))
    sampler_share = _COUNTED if run.on_new_runner else _CONFIRMED
    yield Estimate.within(sampler_share, run.hidden_state_bytes + _sampler_bytes(run, fitted))
    yield Estimate.within(_SKETCHED, _encoder_pass_bytes(run))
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
    mlp_width = (
        max(experts.dense_width, experts.shared_width) if experts else shape.intermediate_size
    )
    mlp_bytes = run.activation_bytes(_GATED_MLP_COPIES * mlp_width / run.gpus)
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


def _sampler_bytes(run: ProfileRun, fitted: Calibration) -> float:
    rules = run.workload.rules
    # The output layer's own logits, unless they already are the float32 copy.
    own = run.element_bytes % FLOAT32_BYTES / FLOAT32_BYTES
    if run.on_new_runner:
        copies = own + rules.new_runner_logit_copies
    elif rules.sorts_logits:
        copies = own + fitted.sort_copies
    else:
        copies = own + _UNSORTED_LOGIT_COPIES + min(1, _TOP_K_BUFFER_ROWS / run.batch.sequences)
    # Several GPUs gather their parts of the logits, and then put them in order.
    computing = (1 if run.gpus == 1 else 2 + 1 / run.gpus) * run.element_bytes / FLOAT32_BYTES
    return max(copies, computing) * run.logits_bytes


def _profiled_items(run: ProfileRun) -> int:
    """As many of the largest items as fit one batch."""
    if not run.shape.encoder:
        return 0
    item_tokens = run.shape.encoder.item_tokens
    per_prompt = max(1, run.workload.max_tokens // item_tokens)
    return max(1, min(run.batch.tokens // item_tokens, run.batch.sequences * per_prompt))


def _encoder_pass_bytes(run: ProfileRun) -> float:
    if not (encoder := run.shape.encoder):
        return 0.0
    width = 2 * encoder.intermediate_size / run.gpus + _RESIDUAL_COPIES * encoder.hidden_size
    return _profiled_items(run) * encoder.item_patches * width * run.element_bytes


def _encoder_items(run: ProfileRun) -> Estimate:
    """The dummy items and their embeddings stay until profiling ends."""
    if not (encoder := run.shape.encoder):
        return Estimate()
    elements = encoder.item_patches * _PATCH_ELEMENTS + encoder.item_tokens * run.shape.hidden_size
    return Estimate.within(1.0, _profiled_items(run) * elements * run.element_bytes)
