"""A gate that also counts the work that it is asked for, which the engines never see in full."""

from ullage.admission.bounds import QueueBounds
from ullage.admission.gate import Gate
from ullage.admission.ticket import Shed, Ticket
from ullage.admission.waiting import Waiter
from ullage.api.demand import GatewayDemand


class MeteredGate(Gate):
    def __init__(self, bounds: QueueBounds, max_num_seqs: int | None = None, seed: int = 0) -> None:
        super().__init__(bounds, max_num_seqs, seed)
        self._counting_since: float | None = None
        self._active_at: float | None = None
        self._offered_requests = self._unserved_requests = self._finished_tokens = 0
        self._offered_tokens = 0.0

    def offer(self, ticket: Ticket, now: float) -> None:
        if self._counting_since is None:
            self._counting_since = now
        self._active_at = now
        queued_tokens = self._waiting.tokens
        super().offer(ticket, now)
        self._offered_requests += 1
        self._offered_tokens += self._waiting.tokens - queued_tokens

    def finish(self, ticket: Ticket, now: float, completed: bool) -> None:
        self._active_at = now
        if ticket in self._waiting.by_ticket:
            self._unserved_requests += 1
        elif running := self._running.get(ticket):
            booking = running.booking
            self._finished_tokens += max(
                booking.tokens, booking.prompt_tokens + ticket.output_tokens
            )
        super().finish(ticket, now, completed)

    def demand(self, now: float) -> GatewayDemand:
        if self._counting_since is None:
            self._counting_since = now
        queued = len(self._waiting.by_ticket)
        if open_requests := queued + len(self._running):
            self._active_at = now
        running_tokens = sum(running.booking.tokens for running in self._running.values())
        return GatewayDemand(
            uptime_seconds=max(0.0, now - self._counting_since),
            idle_seconds=None if self._active_at is None else max(0.0, now - self._active_at),
            queued_requests=queued,
            open_requests=open_requests,
            queued_tokens=max(0, round(self._waiting.tokens)),
            offered_requests_total=self._offered_requests,
            unserved_requests_total=self._unserved_requests,
            offered_tokens_total=round(self._offered_tokens),
            relayed_tokens_total=self._finished_tokens + running_tokens,
        )

    def _shed(self, waiter: Waiter, reason: Shed) -> Ticket:
        self._unserved_requests += 1
        return super()._shed(waiter, reason)
