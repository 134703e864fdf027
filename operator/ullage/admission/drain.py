"""How fast the replicas get through work."""

import math

_MEMORY_SECONDS = 20.0


class Drain:
    """Tokens finished a second. Time with nothing running does not count."""

    def __init__(self) -> None:
        self._tokens = self._seconds = self._counted_to = 0.0

    def resume(self, now: float) -> None:
        self._counted_to = now

    def record(self, tokens: float, now: float) -> None:
        seconds = max(0.0, now - self._counted_to)
        kept = math.exp(-seconds / _MEMORY_SECONDS)
        self._tokens = kept * self._tokens + tokens
        self._seconds = kept * self._seconds + seconds
        self._counted_to = now

    def seconds_for(self, tokens: float, now: float) -> float | None:
        if not self._tokens:
            return None
        return tokens * (self._seconds + now - self._counted_to) / self._tokens
