"""How fast the replicas get through work, and whether it arrives faster than that."""

import math

_MEMORY_SECONDS = 20.0


class Drain:
    def __init__(self, max_wait_seconds: float) -> None:
        self._max_wait_seconds = max_wait_seconds
        self._tokens = self._busy_seconds = self._pressed_seconds = 0.0
        self._excess_seconds = 0.0
        self._counted_to = -math.inf
        self.overloaded = False
        """Whether requests would have to be refused even with every replica pressed its hardest."""

    def elapse(self, now: float, busy: bool, pressed_share: float) -> None:
        """`pressed_share` is the share of the replicas that were not held back for their pace."""
        seconds, self._counted_to = now - self._counted_to, now
        self._excess_seconds = max(0.0, self._excess_seconds - seconds)
        share = 1 / 3 if self.overloaded else 2 / 3
        self.overloaded = self._excess_seconds > share * self._max_wait_seconds
        if busy:
            kept = math.exp(-seconds / _MEMORY_SECONDS)
            self._tokens *= kept
            self._busy_seconds = kept * self._busy_seconds + seconds
            self._pressed_seconds = kept * self._pressed_seconds + seconds * pressed_share

    def finished(self, tokens: float) -> None:
        self._tokens += tokens

    def queued(self, tokens: float) -> None:
        """The excess is the wait that an unbounded queue would have by now."""
        if self._tokens >= 1:
            excess_seconds = self._excess_seconds + tokens * self._pressed_seconds / self._tokens
            self._excess_seconds = min(excess_seconds, self._max_wait_seconds)

    def seconds_for(self, tokens: float) -> float | None:
        return tokens * self._busy_seconds / self._tokens if self._tokens >= 1 else None
