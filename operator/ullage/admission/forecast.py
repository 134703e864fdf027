"""How a replica's cache use will move as its answers grow and end."""

from math import sqrt
from typing import NamedTuple

from ullage.admission.outputs import HORIZONS, OutputLengths, length_band

# The margin above the expected use, in standard deviations.
_DEVIATIONS = 2.0
_NEGLIGIBLE_CHANCE = 1e-4


class Cohort(NamedTuple):
    """Requests that are alike enough to be forecast as one. Figures are for each of them."""

    requests: float
    held_tokens: float
    tokens_per_step: float
    output_tokens: float
    steps_left: float
    """Until its limit ends it."""


class CacheForecast:
    """The change from now at each horizon. Requests peak at different times, and this shows it."""

    __slots__ = ("_change", "_outputs", "_peak", "_tokens_per_step", "_variance")

    def __init__(self, outputs: OutputLengths) -> None:
        self._outputs = outputs
        self._change = [0.0] * len(HORIZONS)
        self._variance = [0.0] * len(HORIZONS)
        self._tokens_per_step = 0.0
        self._peak: tuple[float, int] | None = None

    def add(self, cohort: Cohort, sign: int = 1) -> None:
        requests, held, per_step, output_tokens, steps_left = cohort
        requests *= sign
        self._peak = None
        self._tokens_per_step += requests * per_step
        change, variance = self._change, self._variance
        survival = self._outputs.survival(length_band(output_tokens))
        ended = False
        for index, (alive, steps) in enumerate(survival):
            if ended or (alive < _NEGLIGIBLE_CHANCE and steps < steps_left):
                change[index] -= requests * held
                continue
            if steps >= steps_left:
                # Its last step falls between two horizons, and is counted at the later one.
                ended, alive = True, self._outputs.lasts(output_tokens, steps_left)
                size = held + per_step * steps_left
            else:
                size = held + per_step * steps
            change[index] += requests * (alive * size - held)
            variance[index] += requests * alive * (1 - alive) * size * size

    def ignore_decreases(self) -> None:
        """Counts on no room from what is in the forecast so far: others will fill it again."""
        self._change = [max(0.0, change) for change in self._change]

    def stays_within(self, room_tokens: float, newcomer: Cohort) -> bool:
        """Whether use, with the newcomer's, is unlikely ever to rise by more than the room."""
        if self._peak is None:
            self._peak = self._find_peak()
        rise, index = self._peak
        if HORIZONS[index] < newcomer.steps_left:
            alive, _ = self._outputs.survival(0)[index]
            if rise + alive * newcomer.held_tokens > room_tokens:
                return False
        trial = CacheForecast(self._outputs)
        trial._change, trial._variance = self._change.copy(), self._variance.copy()
        trial._tokens_per_step = self._tokens_per_step
        trial.add(newcomer)
        return newcomer.held_tokens + trial._find_peak()[0] <= room_tokens

    def steps_to_free(self, tokens: float) -> int:
        freed = (s for s, change in zip(HORIZONS, self._change, strict=True) if -change >= tokens)
        return next(freed, HORIZONS[-1])

    def _find_peak(self) -> tuple[float, int]:
        """The greatest likely rise, and the index of its horizon."""
        rise, peak_index = 0.0, 0
        for index, variance in enumerate(self._variance):
            likely = self._change[index]
            if variance > 0:
                likely += _DEVIATIONS * sqrt(variance)
            if likely > rise:
                # It cannot be worse than if nothing ended.
                likely = min(likely, HORIZONS[index] * self._tokens_per_step)
                if likely > rise:
                    rise, peak_index = likely, index
        return rise, peak_index
