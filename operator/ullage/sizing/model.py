"""A model's weights as they lie on its GPUs."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from ullage.api.conditions import Reason
from ullage.api.facts import ModelFacts, ModelShape, WeightPart
from ullage.api.refusal import Refusal
from ullage.api.spec import ModelSpec
from ullage.api.units import MIB, divide_up, parse_size_bytes
from ullage.models.families import LAYOUTS, family_name
from ullage.models.matrices import PARTS, PLAIN_BYTES, Matrix, Part, Scheme
from ullage.models.quantization import FP8, INT4
from ullage.models.weights import ELEMENT_BYTES
from ullage.sizing.workload import element_bytes
from ullage.vllm.model_settings import needs_quantised_checkpoint

# MXFP4 kernels round each GPU's experts up: Marlin's widths, and the coarsest of any kernel.
_MXFP4_HIDDEN_PADDING = 256
_MXFP4_USUAL_PADDING = 128
_MXFP4_COARSEST_PADDING = 256
# Scales take less than this on top of the numbers themselves.
_SCALE_BITS = 1

# docs/concepts/weights.md gives the basis of each uncertainty.
_BUFFERS_UNCERTAINTY_BYTES = 32 * MIB
_LOADING_UNCERTAINTY = 0.002
_REPACKING_UNCERTAINTY = 0.01
_DERIVING_UNCERTAINTY = 0.003
_UNKNOWN_LAYOUT_UNCERTAINTY = 0.01

Parts = dict[Part, WeightPart]
# Quantisers leave tables, routers, norms and encoders as they are.
_QUANTISABLE: tuple[Part, ...] = ("routed", "key_value", "split")


@dataclass(frozen=True)
class Model:
    """A model at the precision that is served: its shape, and its weights by part."""

    shape: ModelShape
    element_bytes: int
    total_bytes: int
    is_stated: bool
    """Whether total_bytes is the size as loaded, to which nothing may be added."""
    is_quantised: bool
    is_derived: bool
    """Whether total_bytes was computed, and not read from files."""
    parts: Parts = field(compare=False, repr=False)

    @classmethod
    def of(cls, spec: ModelSpec, facts: ModelFacts) -> Self:
        """Raises UnsupportedModel or UnknownWeights when the model cannot be sized."""
        if facts.shape is None:
            cause = (facts.unsupported or "its config is unknown").rstrip(".")
            raise Refusal(Reason.UNSUPPORTED_MODEL, f"Ullage cannot size this model: {cause}.")
        shape, width = facts.shape, element_bytes(spec.dtype)
        if not shape.quantization and needs_quantised_checkpoint(spec.quantization):
            _check_may_be_quantised(spec, facts)
        is_stated = bool(spec.weights_size)
        if spec.weights_size:
            total_bytes = parse_size_bytes(spec.weights_size)
        else:
            total_bytes = _checkpoint_bytes(spec, shape, facts)
        parts = _parts_of(shape, total_bytes, width)
        if spec.quantization and not (is_stated or shape.quantization):
            parts = _converted(parts, FP8, shape.hidden_size)
            total_bytes = _sum_bytes(parts)
        is_quantised = bool(shape.quantization or spec.quantization)
        is_derived = not is_stated and facts.weights_source != "files"
        return cls(shape, width, total_bytes, is_stated, is_quantised, is_derived, parts)

    def weights_bytes(self, gpus: int) -> int:
        """On one GPU of `gpus`."""
        if self.is_stated:
            return divide_up(self.total_bytes, gpus)
        absorbed = self.shape.weights.absorbed_elements // gpus if self.shape.weights else 0
        held_bytes = int(self._held_bytes(gpus, *PARTS)) + absorbed * self.element_bytes
        return held_bytes + self.rotary_bytes

    def encoder_bytes(self, gpus: int) -> int:
        """The vision and audio encoders' share of `weights_bytes`, where that is known."""
        return 0 if self.is_stated else int(self._held_bytes(gpus, "encoders", "encoders_repeated"))

    @property
    def rotary_bytes(self) -> int:
        """The position tables' share of `weights_bytes`. Each GPU computes all of them."""
        shape, layout = self.shape, self.shape.weights
        elements = layout.rotary_elements if layout else shape.max_context_tokens * shape.head_size
        return 0 if self.is_stated else elements * self.element_bytes

    def uncertainty_bytes(self, gpus: int) -> int:
        """How much larger the weights may turn out."""
        if self.is_stated:
            return 0
        share = _LOADING_UNCERTAINTY + self.is_quantised * _REPACKING_UNCERTAINTY
        share += self.is_derived * _DERIVING_UNCERTAINTY
        if self.shape.weights is None:
            # What every GPU repeats is unknown, and weighs more as each GPU's share shrinks.
            share += _UNKNOWN_LAYOUT_UNCERTAINTY * (gpus - 1) ** 0.5
        padding = self._padding(gpus, _MXFP4_COARSEST_PADDING) - self._padding(gpus)
        padding_bytes = padding * self.parts["routed"].size_bytes / gpus
        return int(_BUFFERS_UNCERTAINTY_BYTES + share * self.weights_bytes(gpus) + padding_bytes)

    def read_bytes(self, gpus: int, sequences: int) -> int:
        """The weights that one GPU reads in one decoding step of this many sequences."""
        output: Part = "embedding" if self.shape.tied_embeddings else "head"
        always = self._held_bytes(gpus, "key_value", "split", "repeated")
        table_bytes = self.shape.vocabulary_size * self.shape.hidden_size * self.element_bytes
        # Position and per-layer tables lie with a tied embedding, and are not multiplied.
        always += min(self._held_bytes(gpus, output), table_bytes / gpus)
        experts = self.shape.experts
        # Each sequence is taken to choose its experts evenly and on its own.
        untouched = (1 - experts.active / experts.count) ** sequences if experts else 0
        return int(always + (1 - untouched) * self._held_bytes(gpus, "routed"))

    def offloadable_bytes(self, gpus: int) -> int:
        """What --cpu-offload-gb can move off one GPU: the decoder's layers."""
        return int(self._held_bytes(gpus, *_QUANTISABLE, "repeated"))

    def quantised(self, bits: Literal[8, 4]) -> Self | None:
        """The same model as an FP8 or a 4-bit AWQ checkpoint. None when it is already as small."""
        shape, layout = self.shape, self.shape.weights
        if layout is None and self.is_quantised:
            return None
        largest = max((self.parts[name] for name in _QUANTISABLE), key=lambda p: p.parameters)
        if 8 * largest.size_bytes <= (bits + _SCALE_BITS) * largest.parameters:
            return None
        scheme, method = (FP8, "fp8") if bits == FP8.bits else (INT4, "awq")
        parts = _converted(self.parts, scheme, shape.hidden_size)
        layout = layout and layout.model_copy(update={"number_format": scheme.number_format})
        return replace(
            self,
            shape=shape.model_copy(update={"quantization": method, "weights": layout}),
            total_bytes=_sum_bytes(parts),
            is_stated=False,
            is_quantised=True,
            is_derived=True,
            parts=parts,
        )

    def _held_bytes(self, gpus: int, *names: Part) -> float:
        return sum(self.parts[name].size_bytes * self._share(name, gpus) for name in names)

    def _share(self, name: Part, gpus: int) -> float:
        """How much of a part one GPU holds."""
        encoder = self.shape.encoder
        if self.is_stated:
            return 1 / gpus
        if name in ("repeated", "encoders_repeated"):
            return 1
        if name == "encoders" and encoder and encoder.attention_heads % gpus:
            return 1
        if name == "key_value":
            # With more GPUs than KV heads, each GPU keeps a copy of one head.
            return 1 / min(gpus, self.shape.kv_heads)
        return (self._padding(gpus) if name == "routed" else 1) / gpus

    def _padding(self, gpus: int, width_unit: int = _MXFP4_USUAL_PADDING) -> float:
        """The factor by which kernels enlarge the routed experts."""
        shape = self.shape
        if shape.quantization != "mxfp4" or shape.experts is None:
            return 1
        width, hidden = shape.experts.width / gpus, shape.hidden_size
        padded_width = math.ceil(width / width_unit) * width_unit
        padded_hidden = divide_up(hidden, _MXFP4_HIDDEN_PADDING) * _MXFP4_HIDDEN_PADDING
        return padded_width * padded_hidden / (width * hidden)


def _checkpoint_bytes(spec: ModelSpec, shape: ModelShape, facts: ModelFacts) -> int:
    """At the dtype that is served, before any quantising while loading."""
    if facts.weights_bytes is None:
        cause = f"Ullage cannot count {_uncounted(shape)} from a config alone"
    elif shape.quantization:
        return facts.weights_bytes
    elif spec.quantization in (None, "fp8"):
        return facts.weights_bytes // ELEMENT_BYTES[shape.dtype] * element_bytes(spec.dtype)
    else:
        cause = f"{spec.quantization} is applied to an unquantised checkpoint"
    raise Refusal(
        Reason.UNKNOWN_WEIGHTS,
        f"The size of the model's weights is unknown: {cause}. Set model.weightsSize to the size "
        "of the whole model as loaded, such as 15.3Gi.",
    )


def _check_may_be_quantised(spec: ModelSpec, facts: ModelFacts) -> None:
    """A config alone may omit its quantization, and then a stated size is taken on trust."""
    method = spec.quantization
    advice = (
        f"vLLM cannot apply {method} while loading. Use a checkpoint that is quantised with it, or "
        "remove model.quantization."
    )
    if facts.weights_source == "files" or (facts.source == "catalog" and not spec.revision):
        raise Refusal(Reason.UNKNOWN_WEIGHTS, f"The checkpoint is not quantised, and {advice}")
    if not spec.weights_size:
        raise Refusal(
            Reason.UNKNOWN_WEIGHTS,
            f"The config states no quantization, and {advice} If the checkpoint is quantised and "
            "only its config omits that, set model.weightsSize.",
        )


def _uncounted(shape: ModelShape) -> str:
    if family_name(shape.model_type) not in LAYOUTS:
        return f"the model type {shape.model_type}"
    if shape.weights:
        return f"the vision or audio encoder of this {shape.model_type} model"
    if shape.quantization:
        return f"this {shape.model_type} model's {shape.quantization} quantization"
    return f"the layers of this {shape.model_type} model"


def _parts_of(shape: ModelShape, total_bytes: int, element_bytes: int) -> Parts:
    """The config gives the proportions, and `total_bytes` their sum."""
    if shape.weights:
        parts = {name: getattr(shape.weights, name) for name in PARTS}
    else:
        parts = _outline(shape, total_bytes * PLAIN_BYTES // element_bytes)
    counted_bytes = max(1, _sum_bytes(parts))
    return {
        name: WeightPart(
            parameters=part.parameters, size_bytes=part.size_bytes * total_bytes // counted_bytes
        )
        for name, part in parts.items()
    }


def _sum_bytes(parts: Parts) -> int:
    return sum(part.size_bytes for part in parts.values())


def _converted(parts: Parts, scheme: Scheme, hidden_size: int) -> Parts:
    """With the decoder's matrices stored as `scheme`, except those that are already smaller."""
    sample = Matrix("split", hidden_size, hidden_size)
    smaller = dict(parts)
    for name in _QUANTISABLE:
        size_bytes = parts[name].parameters * scheme.size_bytes(sample) // sample.parameters
        if size_bytes < parts[name].size_bytes:
            smaller[name] = WeightPart(parameters=parts[name].parameters, size_bytes=size_bytes)
    return smaller


def _outline(shape: ModelShape, total_bytes: int) -> Parts:
    """For a layout that is not known: the parts that every decoder has, and the rest as split."""
    hidden, experts = shape.hidden_size, shape.experts
    table = shape.vocabulary_size * hidden
    counts = Counter[Part]()
    counts["embedding"] = table
    counts["head"] = 0 if shape.tied_embeddings else table
    counts["key_value"] = 2 * shape.layers * shape.kv_heads * shape.head_size * hidden
    if experts:
        counts["routed"] = 3 * hidden * experts.width * experts.count * experts.layers
    counts["encoders"] = shape.encoder.parameters if shape.encoder else 0
    counts["split"] = max(0, total_bytes // PLAIN_BYTES - counts.total())
    return {p: WeightPart(parameters=counts[p], size_bytes=counts[p] * PLAIN_BYTES) for p in PARTS}
