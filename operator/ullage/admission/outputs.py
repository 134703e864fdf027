"""How long answers run, as the chance of ending at each length."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, pairwise

HORIZONS = tuple(1 << power for power in range(3, 16))
"""The numbers of engine steps ahead at which the cache is forecast."""

_EDGES = (0, *(round(2 ** (half_power / 2)) for half_power in range(4, 43)))
_WIDTHS = tuple(high - low for low, high in pairwise(_EDGES))
_REMEMBERED_REQUESTS = 1000
# Before any evidence, an answer is taken to reach this length, and one in four to double it.
_COLD_TOKENS = 512
_COLD_REQUESTS = 1.0


def length_band(tokens: float) -> int:
    return min(bisect_right(_EDGES, tokens), len(_WIDTHS)) - 1


class OutputLengths:
    """A life table. Answers that still run, or were cut off, count for as far as they got.

    An average of finished answers would be too low, because the short ones finish first.
    """

    def __init__(self) -> None:
        self._stopped = [0.0] * len(_WIDTHS)
        self._tokens_into_band = [0.0] * len(_WIDTHS)
        self._ended = [0.0] * len(_WIDTHS)
        self.unlearnt_requests = 0
        self.learnt_requests = 0.0
        self.learn(())

    def record(self, tokens: float, ended: bool) -> None:
        band = length_band(tokens)
        self._stopped[band] += 1
        self._tokens_into_band[band] += tokens - _EDGES[band]
        self._ended[band] += ended
        self.unlearnt_requests += 1

    def learn(self, running_tokens: Iterable[float]) -> None:
        """Rebuilds the table from the records and from the answers that are under way."""
        self._forget()
        stopped, into_band = self._stopped.copy(), self._tokens_into_band.copy()
        for tokens in running_tokens:
            band = length_band(tokens)
            stopped[band] += 1
            into_band[band] += tokens - _EDGES[band]
        passed = sum(stopped)
        self._hazards = []
        for band, width in enumerate(_WIDTHS):
            passed -= stopped[band]
            cold = 2 * width / _EDGES[band] if _EDGES[band] >= _COLD_TOKENS else 0.0
            at_risk_tokens = (max(0.0, passed) + _COLD_REQUESTS) * width + into_band[band]
            self._hazards.append((self._ended[band] + _COLD_REQUESTS * cold) / at_risk_tokens)
        in_band = [hazard * width for hazard, width in zip(self._hazards, _WIDTHS, strict=True)]
        self._summed_hazards = [0.0, *accumulate(in_band)]
        alive = [math.exp(-summed) for summed in self._summed_hazards]
        self._alive = alive
        areas = (w * (a + b) / 2 for w, (a, b) in zip(_WIDTHS, pairwise(alive), strict=True))
        self._mean_up_to = [0.0, *accumulate(areas)]
        self._survival: dict[int, tuple[float, ...]] = {}
        self.long_tokens = next(
            (edge for edge, share in zip(_EDGES, alive, strict=True) if share < 0.05), _EDGES[-1]
        )
        """A length that few answers pass."""

    def expected_tokens(self, most_tokens: float) -> float:
        band = length_band(most_tokens)
        return self._mean_up_to[band] + self._alive[band] * (most_tokens - _EDGES[band])

    def survival(self, band: int) -> tuple[float, ...]:
        """For an answer whose length so far is in `band`: its chance to last to each horizon."""
        if band not in self._survival:
            self._survival[band] = tuple(self.lasts(_EDGES[band], steps) for steps in HORIZONS)
        return self._survival[band]

    def lasts(self, tokens: float, steps: float) -> float:
        return math.exp(self._summed_hazard(tokens) - self._summed_hazard(tokens + steps))

    def _summed_hazard(self, tokens: float) -> float:
        band = length_band(tokens)
        return self._summed_hazards[band] + self._hazards[band] * (tokens - _EDGES[band])

    def _forget(self) -> None:
        recorded = sum(self._stopped)
        if recorded > _REMEMBERED_REQUESTS:
            kept = _REMEMBERED_REQUESTS / recorded
            for counts in (self._stopped, self._tokens_into_band, self._ended):
                counts[:] = [count * kept for count in counts]
        self.learnt_requests = min(recorded, _REMEMBERED_REQUESTS)
        self.unlearnt_requests = 0
