"""The dummy step by which vLLM measures itself, and an amount of memory with its uncertainty."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from ullage.api.facts import ModelShape
from ullage.api.pool import GpuPool
from ullage.sizing.model import Model
from ullage.sizing.workload import Workload
from ullage.vllm.rules import BatchLimits, uses_new_runner

FLOAT32_BYTES = 4


class Estimate(NamedTuple):
    """An amount of memory, and how much more it may turn out to be."""

    expected_bytes: float = 0.0
    uncertainty_bytes: float = 0.0

    @classmethod
    def within(cls, share: float, expected_bytes: float) -> Self:
        return cls(expected_bytes, share * expected_bytes)

    @property
    def most_bytes(self) -> float:
        return self.expected_bytes + self.uncertainty_bytes


@dataclass(frozen=True)
class ProfileRun:
    """One model with one set of flags on one kind of GPU. Sizes are for one GPU of `gpus`."""

    model: Model
    workload: Workload
    pool: GpuPool
    gpus: int
    batch: BatchLimits

    @property
    def shape(self) -> ModelShape:
        return self.model.shape

    @property
    def on_new_runner(self) -> bool:
        return uses_new_runner(self.shape, self.workload.version)

    @property
    def element_bytes(self) -> int:
        return self.model.element_bytes

    def activation_bytes(self, width: float) -> float:
        """A tensor of this width for each token of a full batch."""
        return self.batch.tokens * width * self.element_bytes

    @property
    def hidden_state_bytes(self) -> float:
        return self.activation_bytes(self.shape.hidden_size)

    @property
    def logits_bytes(self) -> int:
        """One float32 copy. Every GPU samples from the whole vocabulary."""
        return self.batch.sequences * self.shape.vocabulary_size * FLOAT32_BYTES


def is_hopper_class(pool: GpuPool) -> bool:
    """Hopper and data-centre Blackwell, which cost most. So is a GPU of unknown kind taken."""
    return pool.compute_capability is None or 9 <= float(pool.compute_capability) < 11
