"""The numbers of GPUs over which vLLM can split a model."""

from ullage.api.conditions import Reason
from ullage.api.facts import ModelShape
from ullage.api.refusal import Refusal
from ullage.api.units import counted, divide_up
from ullage.vllm.versions import EngineVersion

USUAL_GPU_COUNTS = (1, 2, 4, 8)
MOST_GPUS = 64

_VOCABULARY_PADDING = 64
_FP8_EXPERTS_SPLIT_FINELY_SINCE = EngineVersion(0, 29)


def splits_over(shape: ModelShape, gpus: int, version: EngineVersion) -> bool:
    """Whether vLLM accepts this tensor-parallel size."""
    experts, layout = shape.experts, shape.weights
    padded_vocabulary = divide_up(shape.vocabulary_size, _VOCABULARY_PADDING) * _VOCABULARY_PADDING
    sizes = [shape.attention_heads, padded_vocabulary]
    if experts:
        sizes += [experts.width, experts.shared_width, experts.dense_width]
    else:
        sizes.append(shape.intermediate_size)
    if layout:
        sizes.append(layout.scale_groups or 0)
        if version < _FP8_EXPERTS_SPLIT_FINELY_SINCE:
            sizes.append(layout.expert_blocks or 0)
    return cache_splits_over(shape, gpus) and all(size % gpus == 0 for size in sizes)


def valid_gpu_counts(shape: ModelShape, most: int, version: EngineVersion) -> list[int]:
    counts = range(1, min(most, shape.attention_heads) + 1)
    return [gpus for gpus in counts if splits_over(shape, gpus, version)]


def check_gpu_count(shape: ModelShape, count: int | None, version: EngineVersion) -> None:
    if count is not None and not splits_over(shape, count, version):
        valid = ", ".join(map(str, valid_gpu_counts(shape, MOST_GPUS, version)))
        raise Refusal(
            Reason.INVALID_GPU_COUNT,
            f"vLLM cannot split this model's heads and weights evenly over {count} GPUs: it has "
            f"{shape.attention_heads} attention heads and {counted(shape.kv_heads, 'KV head')}. "
            f"Set gpu.count to one of {valid}.",
        )


def cache_splits_over(shape: ModelShape, gpus: int) -> bool:
    """Whether the heads of every kind of cache layer allow this tensor-parallel size."""
    if shape.state_layers and shape.state_layers.heads % gpus:
        return False
    kv_heads = (layers.kv_heads for layers in shape.attention_layers)
    # vLLM's gpt-oss does not copy a KV head to several GPUs.
    copies = shape.model_type != "gpt_oss"
    return all(heads % gpus == 0 or (copies and gpus % heads == 0) for heads in kv_heads)
