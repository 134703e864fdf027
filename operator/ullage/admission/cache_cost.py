"""What a request takes of one engine's cache, learnt from how the engine's use moves."""

from operator import mul
from typing import NamedTuple

WINDOW_TOKENS = 1024
"""Stands for any sliding window. Shorter ones look like a fixed state, longer like no window."""

# By weight: the first guess, how far off it may be, and its least and greatest value.
_FIRST = (1.0, 0.0, 0.0, 0.0)
_SPREAD = (0.2, 1.0, 300.0, 1.0)
_LEAST = (0.25, 0.0, 0.0, 0.0)
_MOST = (64.0, 64.0, 1e6)
# The share of the first uncertainty that returns with each reading, so that learning never stops.
_DRIFT = 1e-4
_READING_ERROR = 0.03
_SHARED, _FOREIGN = 3, 4


class CacheUse(NamedTuple):
    """What some requests hold, in the terms that the filter has a weight for."""

    tokens: float
    window_tokens: float
    """The part of `tokens` that lies within each sequence's window."""
    sequences: float
    shared_tokens: float
    """The part of `tokens` that repeats a prefix which another request holds."""


class CacheCostFilter:
    """A Kalman filter over four weights and the use by traffic that this gateway does not see.

    The engine states its cache in tokens of full-length requests. Sliding windows and recurrent
    states make short requests dearer than that, and prefix caching, if it is on, makes some free.
    """

    def __init__(self) -> None:
        self._state = [*_FIRST, 0.0]
        self._covariance = [[0.0] * len(self._state) for _ in self._state]
        for index, spread in enumerate(_SPREAD):
            self._covariance[index][index] = spread**2

    def of(self, tokens: float, window_tokens: float, sequences: float, shared: float) -> float:
        per_token, in_window, per_sequence, saved, _ = self._state
        whole = per_token * tokens + in_window * window_tokens + per_sequence * sequences
        return whole - saved * shared

    def per_output_token(self, sequence_tokens: float) -> float:
        # Output is never shared and never misjudged, whatever has made prompts look cheap.
        per_token, in_window = self._state[:2]
        return max(1.0, per_token + in_window if sequence_tokens < WINDOW_TOKENS else per_token)

    def learn(
        self, held: CacheUse, used_tokens: float, unsure_tokens: float, foreign_move_tokens: float
    ) -> None:
        """`foreign_move_tokens` is how far others' use may have moved, and 0 when there is none."""
        covariance = self._covariance
        # Others fill what this gateway frees, which makes its tokens look cheaper than they are.
        least_per_token = min(1.0, self._state[0]) if foreign_move_tokens else _LEAST[0]
        for index, spread in enumerate(_SPREAD):
            if covariance[index][index] < spread**2:
                covariance[index][index] += _DRIFT * spread**2
        if foreign_move_tokens:
            covariance[_FOREIGN][_FOREIGN] += foreign_move_tokens**2
        else:
            self._state[_FOREIGN] = 0.0
            for index, row in enumerate(covariance):
                row[_FOREIGN] = covariance[_FOREIGN][index] = 0.0
        seen = (held.tokens, held.window_tokens, held.sequences, -held.shared_tokens, 1.0)
        cross_covariance = [sum(map(mul, row, seen)) for row in covariance]
        noise = 1 + unsure_tokens**2 + (_READING_ERROR * max(used_tokens, held.tokens)) ** 2
        variance = noise + max(0.0, sum(map(mul, cross_covariance, seen)))
        residual = used_tokens - sum(map(mul, self._state, seen))
        for index, own in enumerate(cross_covariance):
            gain = own / variance
            self._state[index] += gain * residual
            covariance[index] = [
                cell - gain * other
                for cell, other in zip(covariance[index], cross_covariance, strict=True)
            ]
        self._keep_in_bounds((least_per_token, *_LEAST[1:]))

    def _keep_in_bounds(self, floors: tuple[float, ...]) -> None:
        """What a weight cannot explain within its bounds passes to those that move with it."""
        state = self._state
        for share_out in (True, False):
            for index, least in enumerate(floors):
                most = state[0] if index == _SHARED else _MOST[index]
                bounded = min(most, max(least, state[index]))
                row = self._covariance[index]
                if share_out and bounded != state[index] and row[index] > 0:
                    shift = (bounded - state[index]) / row[index]
                    state[:] = [old + shift * cell for old, cell in zip(state, row, strict=True)]
                state[index] = bounded
