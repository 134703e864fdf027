"""What CUDA graphs take, and whether vLLM counts it."""

from ullage.api.units import GIB, MIB
from ullage.sizing.calibration import Calibration
from ullage.sizing.pages import has_8_bit_cache
from ullage.sizing.profile_run import Estimate, ProfileRun, is_hopper_class

FLASHINFER_WORKSPACE_BYTES = 394 * MIB

# vLLM's own estimate and its real graphs differ by as much in logs.
_UNCERTAINTY_SHARE = 0.5
_MIXED_UNCERTAINTY_SHARE = 1.0
_LARGEST_GRAPH_TOKENS = 512


def graphs(run: ProfileRun, fitted: Calibration) -> Estimate:
    if run.workload.eager:
        return Estimate()
    shape = run.shape
    expert_layers = shape.experts.layers if shape.experts else 0
    layers = shape.layers + expert_layers * (fitted.expert_graph_scale - 1)
    size_bytes = fitted.graph_pool_gib * GIB + _count(run) * layers * fitted.graph_layer_mib * MIB
    if is_hopper_class(run.pool):
        size_bytes *= fitted.hopper_graph_scale
    is_mixed = shape.experts or shape.state_layers
    return Estimate.within(_MIXED_UNCERTAINTY_SHARE if is_mixed else _UNCERTAINTY_SHARE, size_bytes)


def attention_workspace_bytes(run: ProfileRun) -> int:
    """FlashInfer takes it at the first real attention call, which is in graph capture if any."""
    pool = run.pool
    lacks_flash_attention = pool.capability_is_below(8.0) or (
        has_8_bit_cache(run.shape, run.workload) and not is_hopper_class(pool)
    )
    uses_flashinfer = lacks_flash_attention or _is_data_centre_blackwell(run)
    return FLASHINFER_WORKSPACE_BYTES if uses_flashinfer else 0


def graphs_are_counted(run: ProfileRun) -> bool:
    rules = run.workload.rules
    return rules.sizes_after_warmup or (rules.graphs_in_budget and graphs_are_profiled(run))


def graphs_are_profiled(run: ProfileRun) -> bool:
    rules = run.workload.rules
    profiles = rules.new_runner_estimates_graphs if run.on_new_runner else rules.profiles_graphs
    return profiles and not run.workload.eager


def _count(run: ProfileRun) -> int:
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
