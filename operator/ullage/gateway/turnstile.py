"""The gate on a real clock: requests wait here for its decision."""

import asyncio
import math
from time import monotonic

from ullage.admission.gate import Gate
from ullage.admission.ticket import Ticket

# The loop's timers are this coarse, and may fire early by as much.
_TIMER_SECONDS = 0.001


class Turnstile:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[Ticket, asyncio.Future[None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    async def wait(self, ticket: Ticket) -> None:
        """Returns once an offered ticket is admitted or shed."""
        self._decide()
        if ticket.replica is None and ticket.shed is None:
            self._waiting[ticket] = self._loop.create_future()
            try:
                await self._waiting[ticket]
            finally:
                del self._waiting[ticket]

    def decide(self) -> None:
        if self._waiting:
            self._decide()

    def _decide(self) -> None:
        now = monotonic()
        for ticket in self.gate.decide(now):
            waiter = self._waiting.get(ticket)
            if waiter and not waiter.done():
                waiter.set_result(None)
        deadline = self.gate.next_deadline()
        if deadline is not None and deadline < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = deadline
            self._timer = self._loop.call_later(max(0, deadline - now) + _TIMER_SECONDS, self._ring)

    def dismiss_all(self, error: Exception) -> None:
        for waiter in self._waiting.values():
            if not waiter.done():
                waiter.set_exception(error)

    def _ring(self) -> None:
        self._timer, self._timer_at = None, math.inf
        self.decide()
