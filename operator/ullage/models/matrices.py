"""The unit in which weights are counted, how it is stored, and its totals for a model."""

from collections import Counter
from dataclasses import dataclass
from math import gcd
from typing import Literal, get_args

from ullage.api.facts import WeightLayout, WeightPart
from ullage.api.units import divide_up

Part = Literal[
    "embedding", "head", "routed", "key_value", "split", "repeated", "encoders", "encoders_repeated"
]

PLAIN_BYTES = 2
PARTS: tuple[Part, ...] = get_args(Part)
# vLLM cuts the scale groups of AWQ, GPTQ and (from 0.29) FP8 experts down to this, and no further.
_FINEST_EXPERT_GROUP = 32


@dataclass(frozen=True)
class Matrix:
    """A weight matrix, with as many copies as there are layers or experts that have it."""

    part: Part
    inputs: int
    outputs: int
    name: str | None = None
    """The module, as Llama's checkpoints would call it. None for what is never quantised."""
    copies: int = 1
    splits_inputs: bool = False
    """Tensor parallelism cuts across the inputs, along which scales are grouped."""

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs * self.copies


def vectors(elements: int) -> Matrix:
    """Norms and other small parameters, which every GPU holds."""
    return Matrix("repeated", 1, elements)


@dataclass(frozen=True)
class Scheme:
    """How a quantised matrix is stored: its numbers, and the scales beside them."""

    number_format: str
    bits: int
    scale_bits: int = 32
    """With the zero point, where there is one."""
    group_inputs: int | None = None
    """Inputs that share a scale. None for all of them."""
    group_outputs: int | None = 1

    def size_bytes(self, matrix: Matrix) -> int:
        rows = divide_up(matrix.inputs, self.group_inputs) if self.group_inputs else 1
        columns = divide_up(matrix.outputs, self.group_outputs) if self.group_outputs else 1
        scales = matrix.copies * rows * columns
        return (matrix.parameters * self.bits + scales * self.scale_bits) // 8


def sum_matrices(
    stored: list[tuple[Matrix, Scheme | None]], method: str | None, rotary_elements: int
) -> WeightLayout:
    """The few totals that a plan needs."""
    parameters: Counter[str] = Counter()
    size_bytes: Counter[str] = Counter()
    formats: Counter[str] = Counter()
    for matrix, scheme in stored:
        parameters[matrix.part] += matrix.parameters
        plain_bytes = matrix.parameters * PLAIN_BYTES
        size_bytes[matrix.part] += scheme.size_bytes(matrix) if scheme else plain_bytes
        if scheme:
            formats[scheme.number_format] += matrix.parameters

    quantised = [(matrix, scheme) for matrix, scheme in stored if scheme]
    cut = [(m, scheme) for m, scheme in quantised if m.splits_inputs and scheme.group_inputs]
    blocks = [_whole_groups(m, scheme) for m, scheme in cut if m.part == "routed"]
    return WeightLayout(
        **{p: WeightPart(parameters=parameters[p], size_bytes=size_bytes[p]) for p in PARTS},
        rotary_elements=rotary_elements,
        absorbed_elements=sum(
            matrix.parameters for matrix, _ in quantised if str(matrix.name).endswith("kv_b_proj")
        ),
        number_format=max(formats, key=formats.__getitem__, default=None),
        scale_groups=gcd(*(_finest_groups(m, scheme, method) for m, scheme in cut)) or None,
        expert_blocks=gcd(*blocks) if blocks and method == "fp8" else None,
    )


def _whole_groups(matrix: Matrix, scheme: Scheme, finest: int | None = None) -> int:
    groups, rest = divmod(matrix.inputs, finest or scheme.group_inputs or 1)
    return 1 if rest else groups


def _finest_groups(matrix: Matrix, scheme: Scheme, method: str | None) -> int:
    if matrix.part == "routed" and method == "mxfp4":
        # Each GPU's share is padded to whole groups. Zero divides by everything.
        return 0
    is_refined = matrix.part == "routed" and method in ("awq", "gptq", "fp8")
    return _whole_groups(matrix, scheme, _FINEST_EXPERT_GROUP if is_refined else None)
