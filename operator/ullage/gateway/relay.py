"""One attempt: sends a request upstream and relays the answer, parsing none of it."""

import re
from collections.abc import AsyncIterator, Callable, Container
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp
from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from yarl import URL

from ullage.admission.ticket import Ticket
from ullage.api.units import KIB, MIB
from ullage.gateway.call import Call, Outcome
from ullage.gateway.headers import Headers
from ullage.gateway.intake import TAIL_BYTES, Rejection, Route, ends_stream, error_event
from ullage.gateway.replica import Replica
from ullage.gateway.watchdog import Cause, Failed, Watch, Watchdog

_EVENT_STREAM = "text/event-stream"
_EVENT_ENDS = (b"\n\n", b"\r\n\r\n")
# Up to here an answer or an event is passed on only when whole, so that a cut can be mended.
_HELD_BACK_BYTES = MIB
_UPLOAD_PART_BYTES = 256 * KIB
# vLLM sends a stream's headers before its engine has accepted the request.
_ENGINE_ERROR_EVENT = re.compile(rb'data: ?\{"error": ?\{.*"code": ?5\d\d\b')
# This route announces a response before the prompt has been read.
_FIRST_TOKEN_MARKS = {"/v1/responses": b".delta"}
_BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)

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
    answer_headers: Callable[[aiohttp.ClientResponse], Headers]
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
        self._event_route: Route | None = None
        self._inside_event = False
        self.broken_by: Cause | None = None
        """What cut the answer short after it had begun."""

    async def run(self, session: aiohttp.ClientSession) -> web.StreamResponse:
        """Raises Failed only while the client has seen nothing, so that another may be tried."""
        try:
            with self._watch:
                reply = await self._send(session)
                try:
                    return await self._relay(reply)
                finally:
                    # Closing an unfinished answer is what makes the engine abort its work.
                    reply.close()
        except Failed as failure:
            if self._response is None:
                raise
            self.broken_by = failure.cause
            return await self._break_off(self._response, failure.cause)

    async def _send(self, session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
        target = self._target
        body, target.body = target.body, None
        data: bytes | AsyncIterator[memoryview] | None = body
        if body and len(body) > _UPLOAD_PART_BYTES:
            target.headers[hdrs.CONTENT_LENGTH] = str(len(body))
            data = _in_parts(body)
        try:
            return await session.request(
                self._call.request.method,
                target.url,
                data=data,
                headers=target.headers,
                allow_redirects=False,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise Failed(Cause.UNREACHABLE) from None
        except _BROKEN:
            raise Failed(Cause.DISCONNECTED) from None

    async def _relay(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        route, examined = self._call.route, self._call.examined
        is_stream = reply.headers.get(hdrs.CONTENT_TYPE, "").startswith(_EVENT_STREAM)
        if route and examined and is_stream and reply.status == HTTPStatus.OK:
            self._event_route, ticket = route, examined.ticket
            del examined  # It holds the request's body.
            return await self._relay_events(reply, route, ticket)
        del examined
        return await self._relay_whole(reply)

    async def _relay_whole(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        held = bytearray()
        while not reply.content.at_eof() and len(held) < _HELD_BACK_BYTES:
            held += await self._read(reply)
        if reply.status in self._target.failing_statuses:
            whole = reply.content.at_eof()
            raise Failed(Cause.ENGINE_ERROR, self._copy(reply, held) if whole else None)
        whole_bytes = len(held) if reply.content.at_eof() else reply.content_length
        response = await self._begin(reply, whole_bytes)
        part, tail = bytes(held), bytes(held[-TAIL_BYTES:])
        del held
        while not reply.content.at_eof():
            await response.write(part)
            part = await self._read(reply)
            tail = (tail + part[-TAIL_BYTES:])[-TAIL_BYTES:]
        if reply.status < HTTPStatus.MULTIPLE_CHOICES:
            self._call.completed(tail)
        else:
            self._call.outcome = Outcome.ENGINE_REFUSED
            self._call.leave_gate()
        await response.write_eof(part)
        return response

    async def _relay_events(
        self, reply: aiohttp.ClientResponse, route: Route, ticket: Ticket
    ) -> web.StreamResponse:
        content, watch = reply.content, self._watch
        chunk, unfinished = await self._whole_events(reply, b"")
        if not chunk:
            raise Failed(Cause.DISCONNECTED)
        if _ENGINE_ERROR_EVENT.match(chunk):
            raise Failed(Cause.ENGINE_ERROR, self._copy(reply, chunk))
        response = await self._begin(reply, None)
        write = self._call.request.writer.write
        token_mark: bytes | None = _FIRST_TOKEN_MARKS.get(route.path, b"")
        tail = bytearray()
        while True:
            ticket.output_tokens += chunk.count(b"\n\n")
            tail += chunk
            del tail[:-TAIL_BYTES]
            if token_mark is not None and token_mark in chunk:
                token_mark = None
                self._call.first_token()
            if not chunk or content.at_eof():
                break
            await write(chunk)
            # Nearly always a read ends where an event does.
            try:
                chunk = await content.readany()
            except _BROKEN:
                chunk = b""
                continue
            watch.chunks += 1
            if unfinished or not chunk.endswith(b"\n\n"):
                chunk, unfinished = await self._whole_events(reply, unfinished + chunk)
            else:
                self._inside_event = False
        if not ends_stream(route, bytes(tail + unfinished)):
            await write(chunk)
            raise Failed(Cause.DISCONNECTED)
        # The closing event is no token.
        ticket.output_tokens = max(0, ticket.output_tokens - 1)
        self._call.completed(bytes(tail + unfinished))
        await response.write_eof(chunk + unfinished)
        return response

    async def _whole_events(
        self, reply: aiohttp.ClientResponse, held: bytes
    ) -> tuple[bytes, bytes]:
        """Reads on to the end of an event, and splits there. No events means no more will come."""
        while True:
            end = max(held.rfind(mark) + len(mark) if mark in held else 0 for mark in _EVENT_ENDS)
            if end or len(held) >= _HELD_BACK_BYTES:
                self._inside_event = not end
                return (held[:end], held[end:]) if end else (held, b"")
            try:
                more = await self._read(reply)
            except Failed:
                more = b""
            if not more:
                return b"", held
            held += more

    async def _read(self, reply: aiohttp.ClientResponse) -> bytes:
        try:
            part = await reply.content.readany()
        except _BROKEN:
            raise Failed(Cause.DISCONNECTED) from None
        self._watch.chunks += 1
        return part

    async def _begin(self, reply: aiohttp.ClientResponse, length: int | None) -> web.StreamResponse:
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

    def _copy(self, reply: aiohttp.ClientResponse, body: bytes | bytearray) -> web.Response:
        return web.Response(status=reply.status, headers=self._headers(reply), body=bytes(body))

    def _headers(self, reply: aiohttp.ClientResponse) -> Headers:
        headers = self._target.answer_headers(reply)
        headers.update(self._call.added_headers)
        return headers

    async def _break_off(self, response: web.StreamResponse, cause: Cause) -> web.StreamResponse:
        call = self._call
        call.outcome = Outcome.FAILED
        call.leave_gate()
        if self._event_route and not call.request.protocol.writing_paused:
            event = error_event(self._event_route, rejection_for(cause))
            await response.write_eof(b"\n\n" + event if self._inside_event else event)
        elif call.request.transport:
            # Only a broken connection tells the client that this answer is not whole.
            call.request.transport.abort()
        return response


async def _in_parts(body: bytes) -> AsyncIterator[memoryview]:
    """Sent in one piece, it would be copied whole."""
    for start in range(0, len(body), _UPLOAD_PART_BYTES):
        yield memoryview(body)[start : start + _UPLOAD_PART_BYTES]
