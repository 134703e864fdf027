"""The rate at which the replicas finish work, and whether work arrives faster than that."""

import math

_MEMORY_SECONDS = 20.0
# In units of the longest wait. Quiet time counts against a later surge, which is then a burst
# to be worked off as fast as possible, and not yet overload.
_LEAST_EXCESS = -4.0
_MOST_EXCESS = 2.0
# A queue that takes less than this to work off is no reason to keep prompts from streams.
_SURGE_SECONDS = 2.0


class ServiceRate:
    def __init__(self, max_wait_seconds: float) -> None:
        self._max_wait_seconds = max_wait_seconds
        self._tokens = self._busy_seconds = 0.0
        self._excess_seconds = 0.0
        self._counted_to = math.inf
        self.overloaded = False
        """Whether work has long arrived faster than it is done, so that some must be refused."""

    def elapse(self, now: float, busy: bool) -> None:
        seconds, self._counted_to = max(0.0, now - self._counted_to), now
        least_seconds = _LEAST_EXCESS * self._max_wait_seconds
        self._excess_seconds = max(least_seconds, self._excess_seconds - seconds)
        # Two thresholds, so that the policy does not flip with each request.
        share = 1 / 3 if self.overloaded else 1
        self.overloaded = self._excess_seconds > share * self._max_wait_seconds
        if busy:
            kept = math.exp(-seconds / _MEMORY_SECONDS)
            self._tokens *= kept
            self._busy_seconds = kept * self._busy_seconds + seconds

    def finished(self, tokens: float) -> None:
        self._tokens += tokens

    def queued(self, tokens: float) -> None:
        """The excess is the wait that an unbounded queue would have by now."""
        excess_seconds = self._excess_seconds + (self.seconds_for(tokens) or 0.0)
        self._excess_seconds = min(excess_seconds, _MOST_EXCESS * self._max_wait_seconds)

    def policy(self, queued_tokens: float, least_seconds_left: float) -> tuple[bool, bool]:
        """Whether all that wait can be served, and whether prompts should yield to streams.

        Yielding costs some throughput. That is worth it when not all can be on time in any case,
        and in a surge for as long as nobody is near their deadline.
        """
        if self.overloaded:
            return False, True
        seconds = self.seconds_for(queued_tokens) or 0.0
        unhurried = least_seconds_left > self._max_wait_seconds / 2
        return seconds < self._max_wait_seconds / 3, unhurried and seconds > _SURGE_SECONDS

    def seconds_for(self, tokens: float) -> float | None:
        return tokens * self._busy_seconds / self._tokens if self._tokens >= 1 else None
