"""What one layer of each kind stores on one GPU."""

from ullage.api.facts import AttentionLayers, ModelShape, StateLayers
from ullage.models.weights import ELEMENT_BYTES
from ullage.sizing.workload import Workload, element_bytes
from ullage.vllm.cache_rules import cache_rules

# 8-bit values that share one float32 scale.
_SCALED_VALUES = 128
# The positional part of a latent record, which sparse attention keeps at 16 bits.
_ROTARY_ELEMENTS = 64


def has_8_bit_cache(shape: ModelShape, workload: Workload) -> bool:
    """Whether the declaration or the checkpoint itself asks for one."""
    if workload.kv_cache_dtype != "auto":
        return True
    if shape.fp8_cache_by == "compressed-tensors" and shape.has_layers("latent"):
        return False
    return shape.fp8_cache_by in cache_rules(workload.version).fp8_cache_methods


def token_bytes(layers: AttentionLayers, shape: ModelShape, workload: Workload, gpus: int) -> int:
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


def state_bytes(state: StateLayers, workload: Workload, gpus: int) -> int:
    """An 8-bit cache leaves the state as it is."""
    width = element_bytes(workload.dtype)
    recurrent_width = width
    if state.kind != "mamba2" or cache_rules(workload.version).reads_mamba2_dtype:
        recurrent_width = ELEMENT_BYTES.get(state.recurrent_dtype or "", width)
    split_bytes = state.convolution_elements * width + state.recurrent_elements * recurrent_width
    return max(1, split_bytes // gpus + state.shared_elements * width)


def _with_scales(elements: int) -> int:
    return elements + elements // _SCALED_VALUES * 4
