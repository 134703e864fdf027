"""A model as it lies on its GPUs: its weights, and the ways in which it can be split."""

from dataclasses import dataclass
from typing import Self

from ullage.api.facts import ModelFacts, ModelShape
from ullage.api.refusal import Refusal
from ullage.api.spec import ModelSpec
from ullage.api.units import parse_size_bytes
from ullage.sizing.workload import element_bytes

_VOCABULARY_PADDING = 64
# Loading pads and repacks tensors, quantised ones most.
_PLAIN_WEIGHTS_DOUBT = 0.003
_QUANTISED_WEIGHTS_DOUBT = 0.02


@dataclass(frozen=True)
class Model:
    shape: ModelShape
    element_bytes: int
    total_bytes: int
    is_stated: bool
    """Whether total_bytes is the size as loaded, to which nothing may be added."""
    is_quantised: bool

    @classmethod
    def of(cls, spec: ModelSpec, facts: ModelFacts) -> Self:
        """Raises UnsupportedModel or UnknownWeights when the model cannot be sized."""
        if facts.shape is None:
            cause = (facts.unsupported or "its config is unknown").rstrip(".")
            raise Refusal("UnsupportedModel", f"Ullage cannot size this model: {cause}.")
        shape, width = facts.shape, element_bytes(spec.dtype)
        is_quantised = bool(shape.quantization or spec.quantization)
        if spec.weights_size:
            return cls(shape, width, parse_size_bytes(spec.weights_size), True, is_quantised)
        return cls(shape, width, _loaded_bytes(spec, shape, facts), False, is_quantised)

    def weights_bytes(self, gpus: int) -> int:
        """On one GPU of `gpus`."""
        if self.is_stated:
            return -(-self.total_bytes // gpus)
        shape = self.shape
        rotary_table = shape.max_context_tokens * shape.head_size
        repeated_heads = max(0, gpus - shape.kv_heads)
        repeated = 2 * shape.layers * repeated_heads * shape.head_size * shape.hidden_size
        split_bytes = self.total_bytes + repeated * self.element_bytes
        return -(-split_bytes // gpus) + rotary_table * self.element_bytes

    def doubt_bytes(self, gpus: int) -> int:
        """How much larger the weights may turn out."""
        share = _QUANTISED_WEIGHTS_DOUBT if self.is_quantised else _PLAIN_WEIGHTS_DOUBT
        return 0 if self.is_stated else int(self.weights_bytes(gpus) * share)


def splits_over(shape: ModelShape, gpus: int) -> bool:
    """Whether vLLM accepts this tensor-parallel size."""
    padded_vocabulary = -(-shape.vocabulary_size // _VOCABULARY_PADDING) * _VOCABULARY_PADDING
    sizes = (shape.attention_heads, shape.intermediate_size, padded_vocabulary)
    kv_heads_divide = shape.kv_heads % gpus == 0 or gpus % shape.kv_heads == 0
    return kv_heads_divide and all(size % gpus == 0 for size in sizes)


def valid_gpu_counts(shape: ModelShape, most: int) -> list[int]:
    counts = range(1, min(most, shape.attention_heads) + 1)
    return [gpus for gpus in counts if splits_over(shape, gpus)]


def _loaded_bytes(spec: ModelSpec, shape: ModelShape, facts: ModelFacts) -> int:
    if facts.weights_bytes is None:
        raise _unknown_weights("neither its files nor its config tell")
    if shape.quantization:
        return facts.weights_bytes
    parameters = facts.weights_bytes // (4 if shape.dtype == "float32" else 2)
    width = element_bytes(spec.dtype)
    if spec.quantization is None:
        return parameters * width
    if spec.quantization != "fp8":
        raise _unknown_weights(f"{spec.quantization} is applied to an unquantised checkpoint")
    # Quantising while loading leaves the embedding and the output head as they are.
    tables = 1 if shape.tied_embeddings else 2
    untouched = min(parameters, tables * shape.vocabulary_size * shape.hidden_size)
    return parameters - untouched + untouched * width


def _unknown_weights(cause: str) -> Refusal:
    return Refusal(
        "UnknownWeights",
        f"The size of the model's weights is unknown: {cause}. Set model.weightsSize to the size "
        "of the whole model as loaded, such as 15.3Gi.",
    )
