"""A model's weights by part, at the size and precision at which they will be loaded."""

from collections.abc import Mapping

from ullage.api.facts import ModelShape, WeightPart
from ullage.models.matrices import PARTS, PLAIN_BYTES, Matrix, Part, Scheme

Parts = Mapping[Part, WeightPart]

# Quantisers leave tables, routers, norms and encoders as they are.
QUANTISABLE: tuple[Part, ...] = ("routed", "key_value", "split")


def parts_of(shape: ModelShape, total_bytes: int, element_bytes: int) -> Parts:
    """The config gives the proportions, and `total_bytes` their sum."""
    if shape.weights:
        parts = {name: getattr(shape.weights, name) for name in PARTS}
    else:
        parts = _outline(shape, total_bytes * PLAIN_BYTES // element_bytes)
    counted_bytes = max(1, sum_bytes(parts))
    return {
        name: WeightPart(
            parameters=part.parameters, size_bytes=part.size_bytes * total_bytes // counted_bytes
        )
        for name, part in parts.items()
    }


def sum_bytes(parts: Parts, *names: Part) -> int:
    return sum(parts[name].size_bytes for name in names or PARTS)


def converted(parts: Parts, scheme: Scheme, hidden_size: int) -> Parts:
    """With the decoder's matrices stored as `scheme`, except those that are already smaller."""
    sample = Matrix("split", hidden_size, hidden_size)
    smaller = dict(parts)
    for name in QUANTISABLE:
        parameters = parts[name].parameters
        size_bytes = parameters * scheme.size_bytes(sample) // sample.parameters
        smaller[name] = WeightPart(
            parameters=parameters, size_bytes=min(size_bytes, parts[name].size_bytes)
        )
    return smaller


def _outline(shape: ModelShape, total_bytes: int) -> dict[Part, WeightPart]:
    """For a layout that is not known: the parts that every decoder has, and the rest as split."""
    hidden, experts = shape.hidden_size, shape.experts
    table = shape.vocabulary_size * hidden
    known: dict[Part, int] = {
        "embedding": table,
        "head": 0 if shape.tied_embeddings else table,
        "key_value": 2 * shape.layers * shape.kv_heads * shape.head_size * hidden,
        "routed": 3 * hidden * experts.width * experts.count * experts.layers if experts else 0,
        "encoders": shape.encoder.parameters if shape.encoder else 0,
    }
    known["split"] = max(0, total_bytes // PLAIN_BYTES - sum(known.values()))
    counts = {name: known.get(name, 0) for name in PARTS}
    return {
        name: WeightPart(parameters=count, size_bytes=count * PLAIN_BYTES)
        for name, count in counts.items()
    }
