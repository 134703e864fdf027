"""Bounds the reconciles that run at once, and lets the urgent ones go first."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from enum import IntEnum, auto

_AT_ONCE = 8
# A reconcile that waits for a hanging webhook or pod goes on, but keeps no other waiting.
_LONGEST_TURN_SECONDS = 1.0


class Urgency(IntEnum):
    SCALING = auto()
    """The load calls for a change."""
    AUTOSCALED = auto()
    """Its load is not read while it waits."""
    CHANGED = auto()
    ROUTINE = auto()


class Turns:
    def __init__(
        self, at_once: int = _AT_ONCE, longest_seconds: float = _LONGEST_TURN_SECONDS
    ) -> None:
        self._at_once = at_once
        self._longest_seconds = longest_seconds
        self._taken: set[asyncio.Future[None]] = set()
        self._waiting: list[tuple[Urgency, int, asyncio.Future[None]]] = []
        self._numbers = itertools.count()

    @asynccontextmanager
    async def take(self, urgency: Urgency) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[None] = loop.create_future()
        heapq.heappush(self._waiting, (urgency, next(self._numbers), turn))
        self._hand_out()
        overdue = None
        try:
            await turn
            overdue = loop.call_later(self._longest_seconds, self._give_back, turn)
            yield
        finally:
            if overdue:
                overdue.cancel()
            self._give_back(turn)

    def _give_back(self, turn: asyncio.Future[None]) -> None:
        self._taken.discard(turn)
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and len(self._taken) < self._at_once:
            *_, turn = heapq.heappop(self._waiting)
            if not turn.cancelled():
                self._taken.add(turn)
                turn.set_result(None)
