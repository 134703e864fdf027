"""How an engine's time divides between bare steps, reading the cache, and prompts.

A bare step costs the same for one request as for hundreds, so a busy engine is not a full one.
Only the rest of its time grows with the load.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ullage.scaling.samples import Work

_MEMORY_SECONDS = 900.0
# Until the load has varied, a full cache is taken to cost as much as a step, and prompts nothing.
_PRIOR_WEIGHT = 0.002
_TELLING_SECONDS = 20.0


@dataclass(frozen=True)
class StepFit:
    """Least squares for: seconds = step * steps + read * steps * caches + token * prompt tokens."""

    sums: tuple[tuple[float, ...], ...] = ((0.0,) * 4,) * 4
    """Of the products of those three amounts and the seconds."""
    step_seconds: float | None = None
    prompt_token_seconds: float = 0.0

    @property
    def is_telling(self) -> bool:
        return self.sums[3][3] >= _TELLING_SECONDS


def fit_steps(fit: StepFit, works: Sequence[Work]) -> StepFit:
    rows = [_row(work) for work in works if work.busy_share == 1]
    if not rows:
        return fit
    kept = math.exp(-works[0].seconds / _MEMORY_SECONDS)
    sums = tuple(
        tuple(kept * cell + sum(row[i] * row[j] for row in rows) for j, cell in enumerate(line))
        for i, line in enumerate(fit.sums)
    )
    if not sums[0][3]:
        return StepFit(sums)
    step, _, token = _solve(sums)
    mean_step = sums[3][3] / sums[0][3]
    return StepFit(sums, min(mean_step, max(mean_step / 20, step)), max(0.0, token))


def _row(work: Work) -> tuple[float, float, float, float]:
    steps = work.generated_tokens / work.running
    return steps, steps * work.caches, work.prompt_tokens, work.seconds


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
