"""Whether the reserve held under load, and what it should be. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ullage.api.plan import RESERVE_HELD_SHARE
from ullage.api.units import counted, format_size
from ullage.loadtest.analysis.slo import SERVER_FAILED
from ullage.loadtest.results import ServerInfo, StepResult

UNDER_LOAD = "runtime"
"""The phase of an OOM on the GPU of an engine that was serving."""
_LEAST_PERCENT, _MOST_PERCENT = 5, 90
_STEP_AFTER_OOM_PERCENT = 5


@dataclass(frozen=True)
class ReserveUse:
    """The planned reserve, beside the least memory that stayed free during the test."""

    percent: float | None
    memory_bytes: int | None
    planned_bytes: int | None
    least_free_bytes: int | None
    ooms: int
    """Only those that a larger reserve could have averted."""
    is_crash_unexplained: bool

    @classmethod
    def of(cls, server: ServerInfo, steps: Sequence[StepResult]) -> "ReserveUse":
        read = [step for step in steps if step.gpu_free_bytes is not None]
        fullest = min(read, key=lambda step: step.gpu_free_bytes or 0, default=None)
        free_bytes = fullest.gpu_free_bytes if fullest else None
        memory_bytes = server.gpu.memory_bytes if server.gpu else None
        if fullest and not memory_bytes:
            memory_bytes = (fullest.gpu_used_bytes or 0) + (free_bytes or 0)
        planned_bytes = None
        if memory_bytes and server.reserve_percent is not None:
            planned_bytes = int(memory_bytes * server.reserve_percent / 100)
            if server.budget:
                planned_bytes = max(0, min(planned_bytes, server.budget.reserve_bytes))
        ooms = sum(step.ooms_by_phase.get(UNDER_LOAD, 0) for step in steps)
        crashed = any(SERVER_FAILED in step.misses and step.ooms is None for step in steps)
        return cls(server.reserve_percent, memory_bytes, planned_bytes, free_bytes, ooms, crashed)

    @property
    def held(self) -> bool | None:
        if self.ooms:
            return False
        if self.least_free_bytes is None or self.planned_bytes is None:
            return None
        if self.least_free_bytes < RESERVE_HELD_SHARE * self.planned_bytes:
            return False
        # The peak that ends an engine is too short for a reading to catch.
        return None if self.is_crash_unexplained else True

    @property
    def evidence(self) -> str:
        sentences = []
        if self.ooms:
            sentences.append(f"Engines ran out of GPU memory {counted(self.ooms, 'time')}.")
        if self.least_free_bytes is not None and self.planned_bytes is not None:
            sentences.append(
                f"At least {format_size(self.least_free_bytes)} stayed free on the fullest GPU; "
                f"the reserve is {format_size(self.planned_bytes)}."
            )
            if self.held is None:
                sentences.append("But the server failed, and an OOM cannot be ruled out.")
        return " ".join(sentences) or "GPU memory was not measured."

    @property
    def _taken_percent(self) -> float:
        if self.least_free_bytes is None or self.planned_bytes is None or not self.memory_bytes:
            return 0
        return 100 * max(0, self.planned_bytes - self.least_free_bytes) / self.memory_bytes

    @property
    def needed_percent(self) -> int | None:
        """For a reserve that did not hold: one that leaves as much free as was meant to be."""
        if self.held is not False or self.percent is None or self.percent >= _MOST_PERCENT:
            return None
        more_percent = max(self._taken_percent, _STEP_AFTER_OOM_PERCENT if self.ooms else 0)
        return min(_MOST_PERCENT, math.ceil(self.percent + more_percent))

    @property
    def sufficient_percent(self) -> int | None:
        """For one that was seen to hold: a smaller one that covers what this load took."""
        smaller = _LEAST_PERCENT + round(self._taken_percent)
        return smaller if self.held and smaller < (self.percent or 0) else None
