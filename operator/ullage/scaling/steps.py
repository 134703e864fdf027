"""How an engine's time divides between bare steps, reading the cache, and prompts.

A bare step is the fixed cost of a forward pass. It is the same for one request as for hundreds,
so a busy engine is not a full one. Only the rest of its time grows with the load.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ullage.scaling.samples import EngineInterval

_DECAY_SECONDS = 900.0
# Until the load has varied, a full cache is taken to cost as much as a step, and prompts nothing.
_PRIOR_WEIGHT = 0.002
_MIN_DATA_SECONDS = 20.0


@dataclass(frozen=True)
class StepFit:
    """Least squares for: seconds = step * steps + read * steps * caches + token * prompt tokens."""

    sums: tuple[tuple[float, ...], ...] = ((0.0,) * 4,) * 4
    """Of the products of those three amounts and the seconds."""
    step_seconds: float | None = None
    prompt_token_seconds: float = 0.0

    @property
    def has_enough_data(self) -> bool:
        return self.sums[3][3] >= _MIN_DATA_SECONDS


def fit_steps(fit: StepFit, intervals: Sequence[EngineInterval]) -> StepFit:
    rows = [_row(each) for each in intervals if each.busy_share == 1]
    if not rows:
        return fit
    kept = math.exp(-intervals[0].seconds / _DECAY_SECONDS)
    sums = tuple(
        tuple(kept * cell + sum(row[i] * row[j] for row in rows) for j, cell in enumerate(line))
        for i, line in enumerate(fit.sums)
    )
    if not sums[0][3]:
        return StepFit(sums)
    step, _, token = _solve(sums)
    mean_step = sums[3][3] / sums[0][3]
    return StepFit(sums, min(mean_step, max(mean_step / 20, step)), max(0.0, token))


def _row(each: EngineInterval) -> tuple[float, float, float, float]:
    steps = each.generated_tokens / each.running
    return steps, steps * each.caches, each.prompt_tokens, each.seconds


def _solve(sums: Sequence[Sequence[float]]) -> list[float]:
    rows = [list(line) for line in sums[:3]]
    prior = _PRIOR_WEIGHT * sums[0][0]
    for i, j, sign in ((0, 0, 1), (1, 1, 1), (0, 1, -1), (1, 0, -1)):
        rows[i][j] += sign * prior
    rows[2][2] = 1 + (1 + _PRIOR_WEIGHT) * rows[2][2]
    for i, pivot in enumerate(rows):
        for row in rows:
            if row is not pivot:
                factor = row[i] / pivot[i]
                row[:] = [cell - factor * other for cell, other in zip(row, pivot, strict=True)]
    return [row[3] / row[i] for i, row in enumerate(rows)]
