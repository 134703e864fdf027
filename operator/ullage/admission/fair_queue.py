"""Start-time fair queueing: the flow that has been given the fewest tokens is next."""

from bisect import bisect_left, insort
from collections.abc import Hashable
from itertools import count
from typing import Generic, TypeVar

Flow = TypeVar("Flow", bound=Hashable)

_MOST_DEBTORS = 4096


class FairQueue(Generic[Flow]):
    def __init__(self) -> None:
        self._clock = 0.0
        self._order = count()
        self.line: list[tuple[float, int, Flow]] = []
        """In order, each with its tag: the tokens given so far, on the common clock."""
        self._places: dict[Flow, tuple[float, int, Flow]] = {}
        # Those who left ahead of the clock: going and coming back does not clear a debt.
        self._debtors: dict[Flow, float] = {}

    def join(self, flow: Flow) -> None:
        self._enter(flow, max(self._clock, self._debtors.pop(flow, 0.0)))

    def leave(self, flow: Flow) -> None:
        tag = self._exit(flow)
        if not self.line:
            # With nobody waiting, nobody is owed anything.
            self._debtors.clear()
        elif tag > self._clock:
            self._debtors[flow] = tag
            if len(self._debtors) > _MOST_DEBTORS:
                del self._debtors[next(iter(self._debtors))]

    def serve(self, flow: Flow, tokens: float) -> None:
        # The clock stays behind the one served, so that a newcomer goes first; but it does move,
        # so that newcomers cannot do so for ever.
        self._clock = max(self._clock, self.line[0][0]) + tokens / (len(self.line) + 1)
        self.charge(flow, tokens)

    def charge(self, flow: Flow, tokens: float) -> None:
        if flow in self._places:
            self._enter(flow, self._exit(flow) + tokens)

    def _enter(self, flow: Flow, tag: float) -> None:
        place = self._places[flow] = (tag, next(self._order), flow)
        insort(self.line, place)

    def _exit(self, flow: Flow) -> float:
        place = self._places.pop(flow)
        del self.line[bisect_left(self.line, place)]
        return place[0]
