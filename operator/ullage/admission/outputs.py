"""How long answers run, as the chance of ending at each length."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise

HORIZONS = tuple(1 << power for power in range(3, 16))
"""The numbers of engine steps ahead at which the cache is forecast."""

_EDGES = (0, *(round(2 ** (half_power / 2)) for half_power in range(4, 43)))
_WIDTHS = tuple(high - low for low, high in pairwise(_EDGES))
_REMEMBERED_REQUESTS = 1000
# One imagined answer stands in where there is no evidence. It surely reaches this length, and
# passes each band beyond with even chances.
_COLD_TOKENS = 512
_RARE_SHARE = 0.05


def length_band(tokens: float) -> int:
    return min(bisect_right(_EDGES, tokens), len(_WIDTHS)) - 1


class OutputLengths:
    """A life table. Answers that still run, or were cut off, count for as far as they got.

    An average of finished answers would be too low, because the short ones finish first.
    """

    def __init__(self) -> None:
        # By band: how many answers got no further, and their tokens beyond its start.
        self._ended, self._ended_tokens = [0.0] * len(_WIDTHS), [0.0] * len(_WIDTHS)
        self._cut, self._cut_tokens = [0.0] * len(_WIDTHS), [0.0] * len(_WIDTHS)
        self.unlearnt_requests = 0
        self.learnt_requests = 0.0
        self.long_tokens = 0
        """A length that few answers pass."""
        self.learn(())

    def record(self, tokens: float, ended: bool) -> None:
        band = length_band(tokens)
        (self._ended if ended else self._cut)[band] += 1
        (self._ended_tokens if ended else self._cut_tokens)[band] += tokens - _EDGES[band]
        self.unlearnt_requests += 1

    def learn(self, running_tokens: Iterable[float]) -> None:
        """Rebuilds the table from the records and from the answers that are under way."""
        self._forget()
        cut, cut_tokens = self._cut.copy(), self._cut_tokens.copy()
        for tokens in running_tokens:
            band = length_band(tokens)
            cut[band] += 1
            cut_tokens[band] += tokens - _EDGES[band]
        passed = sum(cut) + sum(self._ended)
        self._alive, self._mean_up_to = [1.0], [0.0]
        self._onsets: list[float] = []
        for band, width in enumerate(_WIDTHS):
            ended = self._ended[band]
            passed = max(0.0, passed - ended - cut[band])
            at_risk = 1 + passed + ended + cut_tokens[band] / width
            ending = (ended + 0.5 * (_EDGES[band] >= _COLD_TOKENS)) / at_risk
            # Ends are spread evenly from here, so answers of one fixed length are seen as such.
            onset = 2 * self._ended_tokens[band] / ended - width if ended else 0.0
            onset = min(max(0.0, onset), width - 0.5)
            alive = self._alive[-1]
            self._onsets.append(_EDGES[band] + onset)
            self._alive.append(alive * (1 - ending))
            mean_tokens = alive * (width - ending * (width - onset) / 2)
            self._mean_up_to.append(self._mean_up_to[-1] + mean_tokens)
        self._survival: dict[int, list[tuple[float, float]]] = {}
        rare = (_EDGES[band] for band, alive in enumerate(self._alive) if alive < _RARE_SHARE)
        self.long_tokens = next(rare, _EDGES[-1])

    def expected_tokens(self, most_tokens: float) -> float:
        band = length_band(most_tokens)
        return self._mean_up_to[band] + self._alive[band] * (most_tokens - _EDGES[band])

    def lasts(self, tokens: float, steps: float) -> float:
        return self._alive_at(tokens + steps) / self._alive_at(tokens)

    def survival(self, band: int) -> list[tuple[float, float]]:
        """For an answer that has reached `band`: at each horizon, its chance to last, and steps.

        Those are the horizon's, or fewer where its expected growth peaks just before it.
        """
        if band not in self._survival:
            tokens, row = _EDGES[band], []
            for horizon in HORIZONS:
                first = bisect_right(self._onsets, tokens + horizon / 2)
                last = bisect_right(self._onsets, tokens + horizon)
                steps = [horizon, *(onset - tokens for onset in self._onsets[first:last])]
                row.append(max(((self.lasts(tokens, s), s) for s in steps), key=math.prod))
            self._survival[band] = row
        return self._survival[band]

    def _alive_at(self, tokens: float) -> float:
        band = length_band(tokens)
        onset, alive = self._onsets[band], self._alive[band]
        if tokens <= onset:
            return alive
        through = min(1.0, (tokens - onset) / (_EDGES[band + 1] - onset))
        return alive + through * (self._alive[band + 1] - alive)

    def _forget(self) -> None:
        recorded = sum(self._ended) + sum(self._cut)
        if recorded > _REMEMBERED_REQUESTS:
            kept = _REMEMBERED_REQUESTS / recorded
            for counts in (self._ended, self._ended_tokens, self._cut, self._cut_tokens):
                counts[:] = [count * kept for count in counts]
        self.learnt_requests = min(recorded, _REMEMBERED_REQUESTS)
        self.unlearnt_requests = 0
