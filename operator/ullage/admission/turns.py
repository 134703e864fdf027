"""Start-time fair queueing: whoever has been given the fewest tokens is next."""

from bisect import bisect_left, insort
from collections.abc import Hashable
from itertools import count
from typing import Generic, TypeVar

Party = TypeVar("Party", bound=Hashable)

_MOST_DEBTORS = 4096


class Turns(Generic[Party]):
    def __init__(self) -> None:
        self._clock = 0.0
        self._order = count()
        self._line: list[tuple[float, int, Party]] = []
        self._places: dict[Party, tuple[float, int, Party]] = {}
        # Those who left ahead of the clock: going and coming back does not clear a debt.
        self._debtors: dict[Party, float] = {}

    def first(self, parties: int) -> list[tuple[float, int, Party]]:
        """In order, each with its tag: the tokens given so far, on the common clock."""
        return self._line[:parties]

    def join(self, party: Party) -> None:
        self._enter(party, max(self._clock, self._debtors.pop(party, 0.0)))

    def leave(self, party: Party) -> None:
        tag = self._exit(party)
        if not self._line:
            # With nobody waiting, nobody is owed anything.
            self._debtors.clear()
        elif tag > self._clock:
            self._debtors[party] = tag
            if len(self._debtors) > _MOST_DEBTORS:
                del self._debtors[next(iter(self._debtors))]

    def serve(self, party: Party, tokens: float) -> None:
        # The clock stays behind the one served, so that a newcomer goes first; but it does move,
        # so that newcomers cannot do so for ever.
        self._clock = max(self._clock, self._line[0][0]) + tokens / (len(self._line) + 1)
        self.charge(party, tokens)

    def charge(self, party: Party, tokens: float) -> None:
        if party in self._places:
            self._enter(party, self._exit(party) + tokens)

    def _enter(self, party: Party, tag: float) -> None:
        place = self._places[party] = (tag, next(self._order), party)
        insort(self._line, place)

    def _exit(self, party: Party) -> float:
        place = self._places.pop(party)
        del self._line[bisect_left(self._line, place)]
        return place[0]
