"""Whether the reserve held under load, and what it should be. Pure."""

import math
from collections.abc import Sequence

from ullage.api.plan import RESERVE_HELD_SHARE
from ullage.api.units import counted, format_size
from ullage.loadtest.analysis.slo import SERVER_FAILED
from ullage.loadtest.results import ServerInfo, StepResult

_LEAST_PERCENT, _MOST_PERCENT = 5, 90
_STEP_AFTER_OOM_PERCENT = 5


class ReserveUse:
    """The planned reserve, beside the least memory that stayed free during the test."""

    def __init__(self, info: ServerInfo, steps: Sequence[StepResult]) -> None:
        read = [step for step in steps if step.gpu_free_bytes is not None]
        fullest = min(read, key=lambda step: step.gpu_free_bytes or 0, default=None)
        self.percent = info.reserve_percent
        self.least_free_bytes = fullest.gpu_free_bytes if fullest else None
        self.memory_bytes = info.gpu.memory_bytes if info.gpu else None
        if fullest and not self.memory_bytes:
            self.memory_bytes = (fullest.gpu_used_bytes or 0) + (self.least_free_bytes or 0)
        self.planned_bytes = None
        if self.memory_bytes and self.percent is not None:
            self.planned_bytes = int(self.memory_bytes * self.percent / 100)
            if info.budget:
                self.planned_bytes = max(0, min(self.planned_bytes, info.budget.reserve_bytes))
        # A larger reserve averts only an OOM on the GPU of an engine that was serving.
        self.ooms = sum(step.ooms_by_phase.get("runtime", 0) for step in steps)
        self.is_crash_unexplained = any(
            SERVER_FAILED in s.violations and s.ooms is None for s in steps
        )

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
