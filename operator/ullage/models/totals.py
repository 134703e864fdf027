"""From a list of matrices and their storage to the few totals that a plan needs."""

from collections import Counter
from collections.abc import Iterable
from math import gcd
from typing import get_args

from ullage.api.model_parts import WeightLayout, WeightPart
from ullage.models.matrices import Matrix, Part
from ullage.models.quantization import Scheme, SchemeOf

PLAIN_BYTES = 2
PARTS: tuple[Part, ...] = get_args(Part)
# vLLM cuts the scale groups of AWQ, GPTQ and (from 0.29) FP8 experts down to this, and no further.
_FINEST_EXPERT_GROUP = 32


def sum_matrices(
    matrices: Iterable[Matrix], scheme_of: SchemeOf, method: str | None, rotary_elements: int
) -> WeightLayout:
    stored = [(matrix, scheme_of(matrix)) for matrix in matrices]
    parameters: Counter[str] = Counter()
    size_bytes: Counter[str] = Counter()
    for matrix, scheme in stored:
        parameters[matrix.part] += matrix.parameters
        plain_bytes = matrix.parameters * PLAIN_BYTES
        size_bytes[matrix.part] += scheme.size_bytes(matrix) if scheme else plain_bytes

    quantised = [(matrix, scheme) for matrix, scheme in stored if scheme]
    formats: Counter[str] = Counter()
    for matrix, scheme in quantised:
        formats[scheme.number_format] += matrix.parameters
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
