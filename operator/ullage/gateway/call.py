"""One request on its way through, and the books that it is entered in."""

import asyncio
from dataclasses import dataclass, replace
from enum import StrEnum
from time import monotonic

from aiohttp import web
from multidict import istr

from ullage.admission.ticket import Ticket
from ullage.api.failure import RequestSize
from ullage.gateway.bodies import Bodies
from ullage.gateway.connections import Connection
from ullage.gateway.contexts import Contexts
from ullage.gateway.headers import MAX_OUTPUT_TOKENS, REQUEST_ID, request_id
from ullage.gateway.incidents import Incidents
from ullage.gateway.intake import Examined, Intake, Route, read_usage, reports_error
from ullage.gateway.metrics import Metrics
from ullage.gateway.replica import Replica
from ullage.gateway.turnstile import Turnstile
from ullage.gateway.watchdog import Cause


class Outcome(StrEnum):
    SERVED = "served"
    REFUSED = "refused"
    ENGINE_REFUSED = "engine_refused"
    FAILED = "failed"
    CANCELLED = "cancelled"
    OVERFLOWED = "overflowed"


@dataclass(frozen=True)
class Books:
    turnstile: Turnstile
    bodies: Bodies
    intake: Intake
    contexts: Contexts
    metrics: Metrics
    incidents: Incidents


class Call:
    """Whatever becomes of the request, `close` gives back all that it took."""

    def __init__(self, books: Books, request: web.BaseRequest, path: str, route: Route | None):
        self._books = books
        self._arrived_at = monotonic()
        self._held_bytes = 0
        self._ticket: Ticket | None = None
        self._has_output = False
        self.replica: Replica | None = None
        self.request = request
        self.path = path
        self.route = route
        self.id = request_id(request.headers)
        self.added_headers: dict[istr, str] = {REQUEST_ID: self.id}
        self.examined: Examined | None = None
        self.outcome = Outcome.CANCELLED

    @property
    def body(self) -> bytes | None:
        return self.examined.body if self.examined else None

    @property
    def takes_cache(self) -> bool:
        return self.examined is not None and self.route is not None and self.route.takes_cache

    @property
    def streamed(self) -> bool:
        return self.examined is not None and self.examined.ticket.streamed

    @property
    def ends_connection(self) -> bool:
        connection = self.request.protocol
        return isinstance(connection, Connection) and connection.must_close_after(self.request)

    def size(self, now: float) -> RequestSize | None:
        if self._ticket is None:
            return None
        return RequestSize(
            id=self.id,
            prompt_tokens=self._ticket.prompt_tokens,
            # The ticket counts events, and the first may have been an error.
            output_tokens=self._ticket.output_tokens if self._has_output else 0,
            age_seconds=round(now - self._arrived_at, 3),
        )

    async def take_in(self, route: Route, client: str, max_model_len: int | None) -> None:
        body = await self._books.bodies.read(self.request)
        self._held_bytes = len(body)
        self.examined = await self._books.intake.examine(route, body, client, max_model_len)
        if self.examined.capped_output_tokens is not None:
            self.added_headers[MAX_OUTPUT_TOKENS] = str(self.examined.capped_output_tokens)

    async def wait_for_room(self, ticket: Ticket) -> None:
        """The first time joins the queue, and later times follow a failed attempt."""
        turnstile, since = self._books.turnstile, monotonic()
        again, self._ticket = self._ticket is not None, ticket
        if again:
            turnstile.gate.retry(ticket, since)
        else:
            turnstile.gate.offer(ticket, since)
        await turnstile.wait(ticket)
        if not again:
            # Once the request is on its way.
            observe = self._books.metrics.queue_seconds.observe
            asyncio.get_running_loop().call_soon(observe, monotonic() - since)

    async def wait_for_any_replica(self, client: str) -> None:
        """For a request that takes no cache. In the queue it counts as demand, which wakes one."""
        await self.wait_for_room(Ticket(client, 1, 0, body_bytes=self._held_bytes, streamed=False))
        self.leave_gate()

    def drop_body(self) -> None:
        """Once the answer has begun there is no retry to keep it for."""
        if self.examined and self._held_bytes:
            self.examined = replace(self.examined, body=b"")
        self._books.bodies.release(self._held_bytes)
        self._held_bytes = 0

    def first_token(self) -> None:
        self._has_output = True
        if self._ticket:
            now = monotonic()
            self._books.metrics.first_token_seconds.observe(now - self._arrived_at)
            self._books.turnstile.gate.first_token(self._ticket, now)
            self._books.turnstile.decide()

    def note_failure(self, cause: Cause) -> None:
        if self.replica and self._ticket and cause is not Cause.SHUTDOWN:
            self._books.incidents.note_failure(self.replica, monotonic())

    def broke_off(self, cause: Cause) -> None:
        """Its answer had begun, so there is no other attempt."""
        self.note_failure(cause)
        self.outcome = Outcome.FAILED
        self.leave_gate()

    def completed(self, tail: bytes) -> None:
        """The engine has finished, though the client may not have read it all yet."""
        if reports_error(tail):
            self.broke_off(Cause.ENGINE_ERROR)
            return
        self.outcome = Outcome.SERVED
        ticket, examined, books = self._ticket, self.examined, self._books
        if not (ticket and examined and self.route):
            return
        prompt_tokens = ticket.prompt_tokens
        if usage := read_usage(self.route, tail):
            books.intake.learn(examined, usage)
            prompt_tokens, ticket.output_tokens = usage.prompt_tokens, usage.output_tokens
        elif ticket.output_tokens:
            # The closing event is no token.
            ticket.output_tokens -= 1
        now = monotonic()
        books.metrics.input_tokens.observe(prompt_tokens)
        books.metrics.output_tokens.observe(ticket.output_tokens)
        books.metrics.duration_seconds.observe(now - self._arrived_at)
        one_prompt_tokens = prompt_tokens // max(1, examined.prompts)
        books.contexts.add(one_prompt_tokens + ticket.output_tokens // ticket.sequences, now)
        self.leave_gate(completed=usage is not None or ticket.streamed)

    def leave_gate(self, completed: bool = False) -> None:
        ticket, self._ticket = self._ticket, None
        if ticket:
            self._books.turnstile.gate.finish(ticket, monotonic(), completed)
            self._books.turnstile.decide()

    def close(self, route_name: str) -> None:
        self.leave_gate()
        self.drop_body()
        self._books.metrics.requests(route_name, self.outcome).inc()
