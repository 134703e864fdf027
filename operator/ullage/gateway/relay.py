"""One attempt: sends a request upstream and relays the answer, parsing none of it."""

import asyncio
import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from http import HTTPStatus

from aiohttp import hdrs, web
from yarl import URL

from ullage.admission.ticket import Ticket
from ullage.gateway.call import Call, Outcome
from ullage.gateway.events import BROKEN, HELD_BACK_BYTES, Events
from ullage.gateway.headers import Headers, Received
from ullage.gateway.intake import (
    TAIL_BYTES,
    Rejection,
    Route,
    ends_stream,
    error_event,
    reports_error,
)
from ullage.gateway.replica import Replica
from ullage.gateway.upstream import Pool, Reply, Unreachable
from ullage.gateway.watchdog import Cause, Failed, Watch, Watchdog

_EVENT_STREAM = "text/event-stream"
# vLLM sends a stream's headers before its engine has accepted the request.
_ENGINE_ERROR_EVENT = re.compile(rb'data: ?\{"error": ?\{.*"code": ?5\d\d\b')
# This route announces a response before the prompt has been read.
_FIRST_TOKEN_MARKS = {"/v1/responses": b".delta"}

_FAILURES = {
    Cause.STALLED: (HTTPStatus.GATEWAY_TIMEOUT, "engine_stalled", "stopped making progress"),
    Cause.SHUTDOWN: (HTTPStatus.SERVICE_UNAVAILABLE, "draining", "was cut off by a shutdown"),
}


def rejection_for(cause: Cause) -> Rejection:
    status, code, what = _FAILURES.get(cause, (HTTPStatus.BAD_GATEWAY, "engine_failed", "failed"))
    return Rejection(status, code, f"The model's server {what} before the answer was complete.")


@dataclass(slots=True)
class Target:
    url: URL
    headers: Headers
    body: bytes | None
    answer_headers: Callable[[Received], Headers]
    failing_statuses: Container[int]
    replica: Replica | None = None
    on_success: Callable[[], None] | None = None
    """Called as a good answer begins."""


class _Stream(web.StreamResponse):
    # The first bytes are at hand, and go out in one packet with the headers.
    _send_headers_immediately = False


class Attempt:
    def __init__(self, call: Call, target: Target, watchdog: Watchdog) -> None:
        self._call = call
        self._target = target
        self._watch: Watch = watchdog.watch(call.request, target.replica, call.streamed)
        self._response: web.StreamResponse | None = None
        self._events: Events | None = None
        self.broken_by: Cause | None = None
        """What cut the answer short after it had begun."""

    async def run(self, pool: Pool) -> web.StreamResponse:
        """Raises Failed only while the client has seen nothing, so that another may be tried."""
        try:
            with self._watch:
                reply = await self._send(pool)
                try:
                    return await self._relay(reply)
                finally:
                    pool.release(reply)
        except Failed as failure:
            if self._response is None:
                raise
            self.broken_by = failure.cause
            return await self._break_off(self._response, failure.cause)

    async def _send(self, pool: Pool) -> Reply:
        target = self._target
        body, target.body = target.body, None
        try:
            return await pool.send(self._call.request.method, target.url, target.headers, body)
        except Unreachable:
            raise Failed(Cause.UNREACHABLE) from None
        except BROKEN:
            raise Failed(Cause.DISCONNECTED) from None

    async def _relay(self, reply: Reply) -> web.StreamResponse:
        call = self._call
        is_stream = reply.headers.get(hdrs.CONTENT_TYPE, "").startswith(_EVENT_STREAM)
        if call.route and call.examined and is_stream and reply.status == HTTPStatus.OK:
            return await self._relay_events(reply, call.route, call.examined.ticket)
        return await self._relay_whole(reply)

    async def _relay_whole(self, reply: Reply) -> web.StreamResponse:
        held = bytearray()
        while not reply.content.at_eof() and len(held) < HELD_BACK_BYTES:
            held += await self._read(reply)
        if reply.status in self._target.failing_statuses:
            whole = reply.content.at_eof()
            raise Failed(Cause.ENGINE_ERROR, self._copy(reply, held) if whole else None)
        response = await self._begin(reply, len(held) if reply.content.at_eof() else None)
        part, tail = bytes(held), bytes(held[-TAIL_BYTES:])
        del held
        while not reply.content.at_eof():
            await response.write(part)
            part = await self._read(reply)
            tail = (tail + part[-TAIL_BYTES:])[-TAIL_BYTES:]
        if reply.status < HTTPStatus.MULTIPLE_CHOICES:
            await self._complete(response, part, tail)
        else:
            self._call.outcome = Outcome.ENGINE_REFUSED
            self._call.leave_gate()
            await response.write_eof(part)
        return response

    async def _relay_events(self, reply: Reply, route: Route, ticket: Ticket) -> web.StreamResponse:
        self._events = events = Events(reply, ticket, self._watch)
        part = await events.read()
        if not part:
            raise Failed(Cause.DISCONNECTED)
        if _ENGINE_ERROR_EVENT.match(part):
            raise Failed(Cause.ENGINE_ERROR, self._copy(reply, part))
        response = await self._begin(reply, None)
        same_framing = reply.chunked and hdrs.TRANSFER_ENCODING in response.headers
        token_mark: bytes | None = _FIRST_TOKEN_MARKS.get(route.path, b"")
        try:
            while part and not reply.content.at_eof():
                await response.write(part)
                if token_mark is not None and token_mark in part:
                    token_mark = None
                    self._call.first_token()
                part = await events.read(pass_on=same_framing and token_mark is None)
        except (asyncio.CancelledError, ConnectionError):
            # The openai client hangs up at an error or the closing event, ahead of the end.
            if ends_stream(route, events.tail) or reports_error(events.tail):
                self._call.completed(events.tail)
            raise
        if not ends_stream(route, events.tail):
            await response.write(part)
            raise Failed(Cause.DISCONNECTED)
        if token_mark is not None:
            self._call.first_token()
        await self._complete(response, part + events.unfinished, events.tail)
        return response

    async def _complete(self, response: web.StreamResponse, last: bytes, tail: bytes) -> None:
        """The client does not wait for the bookkeeping, nor the ledger for a slow client."""
        if len(last) > TAIL_BYTES or self._call.request.protocol.writing_paused:
            self._call.completed(tail)
            await response.write_eof(last)
            return
        try:
            await response.write_eof(last)
        finally:
            self._call.completed(tail)

    async def _read(self, reply: Reply) -> bytes:
        try:
            part = await reply.content.readany()
        except BROKEN:
            raise Failed(Cause.DISCONNECTED) from None
        self._watch.chunks += 1
        return part

    async def _begin(self, reply: Reply, length: int | None) -> web.StreamResponse:
        self._call.drop_body()
        if self._target.on_success and reply.status == HTTPStatus.OK:
            self._target.on_success()
        self._response = response = _Stream(status=reply.status, headers=self._headers(reply))
        if length is not None:
            response.content_length = length
        if self._call.ends_connection:
            response.force_close()
        await response.prepare(self._call.request)
        return response

    def _copy(self, reply: Reply, body: bytes | bytearray) -> web.Response:
        return web.Response(status=reply.status, headers=self._headers(reply), body=bytes(body))

    def _headers(self, reply: Reply) -> Headers:
        headers = self._target.answer_headers(reply.headers)
        headers.update(self._call.added_headers)
        return headers

    async def _break_off(self, response: web.StreamResponse, cause: Cause) -> web.StreamResponse:
        call = self._call
        call.broke_off(cause)
        if self._events and call.route and not call.request.protocol.writing_paused:
            event = error_event(call.route, rejection_for(cause))
            await response.write_eof(b"\n\n" + event if self._events.inside_event else event)
        elif call.request.transport:
            # Only a broken connection tells the client that this answer is not whole.
            call.request.transport.abort()
        return response
