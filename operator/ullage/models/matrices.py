"""The unit in which weights are counted."""

from dataclasses import dataclass
from typing import Literal

Part = Literal[
    "embedding", "head", "routed", "key_value", "split", "repeated", "encoders", "encoders_repeated"
]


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
