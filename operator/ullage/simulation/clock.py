"""Virtual time."""

import heapq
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

    def every(self, seconds: float, action: Action) -> None:
        def tick() -> None:
            action()
            self.after(seconds, tick)

        self.after(seconds, tick)

    def run_next(self) -> None:
        self.now, _, action = heapq.heappop(self._due)
        action()
