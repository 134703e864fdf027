"""Virtual time."""

import heapq
import math
from collections.abc import Callable
from itertools import count

Action = Callable[[], object]


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._due: list[tuple[float, int, Action]] = []
        self._order = count()

    def at(self, moment: float, action: Action) -> None:
        """Actions due at one moment run in the order in which they were set."""
        heapq.heappush(self._due, (max(moment, self.now), next(self._order), action))

    def after(self, seconds: float, action: Action) -> None:
        self.at(self.now + seconds, action)

    def run_next(self) -> None:
        if not self._due:
            raise RuntimeError("Nothing is due: a policy will never decide on its requests.")
        self.now, _, action = heapq.heappop(self._due)
        action()


class Alarm:
    """One action at a moment that keeps changing."""

    def __init__(self, clock: Clock, action: Action) -> None:
        self._clock = clock
        self._action = action
        self._due_at = self._rings_at = math.inf

    def set(self, moment: float) -> None:
        """Replaces the moment before. Infinity is never."""
        self._due_at = moment
        if moment < self._rings_at:
            self._rings_at = max(moment, self._clock.now)
            self._clock.at(moment, self._ring)

    def _ring(self) -> None:
        if self._clock.now != self._rings_at:
            return
        self._rings_at = math.inf
        if self._due_at > self._clock.now:
            self.set(self._due_at)
        else:
            self._action()
