"""One attempt: sends a request upstream and relays the response, parsing none of it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from io import BytesIO

from aiohttp import ClientSession, hdrs, web
from multidict import istr
from yarl import URL

from ullage.api.units import KIB
from ullage.gateway.backends.backend import Backend
from ullage.gateway.http.client import BROKEN, UNREACHABLE
from ullage.gateway.http.errors import Rejection, error_event
from ullage.gateway.http.headers import Headers, from_overflow, passed_on
from ullage.gateway.http.routes import Route
from ullage.gateway.proxy.failures import AttemptFailed, FailureCause, StallGuard
from ullage.gateway.proxy.readers import TAIL_BYTES, ResponseReader
from ullage.gateway.proxy.tap import tap_into

# vLLM sends a stream's headers before its engine has accepted the request.
_ENGINE_ERROR_EVENT = re.compile(rb'data: ?\{"error": ?\{.*"code": ?5\d\d\b')
# A larger body is sent in parts, since in one piece it would be copied whole.
_ONE_WRITE_BYTES = 256 * KIB


@dataclass(slots=True)
class Upstream:
    """Where an attempt goes, and with what."""

    url: URL
    headers: Headers
    body: bytes
    backend: Backend | None = None
    """None for the overflow endpoint."""


@dataclass(eq=False)
class Relay:
    """Call `send`, `copy` and `finish` in this order, inside the guard's block."""

    request: web.BaseRequest
    route: Route
    added_headers: dict[istr, str]
    guard: StallGuard
    has_begun: bool = False
    """Whether the client has been sent anything."""

    async def send(self, session: ClientSession, upstream: Upstream) -> None:
        """Returns with the first part of a response at hand, or raises AttemptFailed."""
        body, upstream.body = upstream.body, b""
        data = BytesIO(body) if len(body) > _ONE_WRITE_BYTES else body or None
        method, headers = self.request.method, upstream.headers
        try:
            self.guard.reply = reply = await session.request(
                method, upstream.url, headers=headers, data=data, allow_redirects=False
            )
        except UNREACHABLE:
            raise AttemptFailed(FailureCause.UNREACHABLE) from None
        except BROKEN:
            raise AttemptFailed(FailureCause.DISCONNECTED) from None
        self.status = status = reply.status
        kind = reply.headers.get(hdrs.CONTENT_TYPE, "")
        is_stream = bool(body) and status == HTTPStatus.OK and kind.startswith("text/event-stream")
        self.reader = ResponseReader(reply.content, self.route, self.guard, is_stream)
        self._unsent = first = await self.reader.read()

        if upstream.backend:
            headers = passed_on(reply.headers)
            # With 501 the engine says that the model cannot do this, and every replica would.
            failed = status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED
        else:
            headers = from_overflow(reply.headers, self.request.headers)
            failed = status >= 300
        headers.update(self.added_headers)
        if failed or (is_stream and _ENGINE_ERROR_EVENT.match(first)):
            error = web.Response(status=status, headers=headers, body=first)
            is_whole = is_stream or self.reader.at_end
            raise AttemptFailed(FailureCause.ENGINE_ERROR, error if is_whole else None)
        self._response = web.StreamResponse(status=status, headers=headers)
        if self.reader.at_end and not is_stream:
            self._response.content_length = len(first)

    async def copy(self, on_output: Callable[[int], None]) -> None:
        """Relays until the upstream is done. `on_output` is given the count of events so far."""
        reader, response, connection = self.reader, self._response, self.guard.connection
        self.has_begun = True
        await connection.begin(self.request, response)
        # `_pass_events` writes chunks, and HTTP/1.0 has none.
        can_tap = reader.is_stream and hdrs.TRANSFER_ENCODING in response.headers
        while not reader.at_end:
            await response.write(self._unsent)
            if reader.has_output:
                on_output(reader.events)
            if can_tap and not connection.writing_paused:
                await tap_into(partial(self._pass_events, on_output), self.guard.reply)
            self._unsent = await reader.read()
        # What could keep the replica's room waiting on a slow client is left to `finish`.
        if len(self._unsent) <= TAIL_BYTES and not connection.writing_paused:
            await response.write_eof(self._unsent)
            self._unsent = b""
        if reader.has_output:
            on_output(reader.events)

    async def finish(self) -> web.StreamResponse:
        if self._unsent:
            await self._response.write_eof(self._unsent)
        return self._response

    async def break_off(self, rejection: Rejection) -> web.StreamResponse:
        """Ends a response that has begun, so that the client cannot take it for whole."""
        connection = self.guard.connection
        if self.reader.is_stream and not connection.writing_paused:
            event = error_event(self.route, rejection)
            await self._response.write_eof(b"\n\n" + event if self.reader.inside_event else event)
        else:
            connection.transport.abort()
        return self._response

    def _pass_events(self, on_output: Callable[[int], None], part: bytes) -> bool:
        """False leaves a slow client, or one that has left, to `copy`."""
        reader, client = self.reader, self.guard.connection
        events = reader.whole_events(part)
        if client.is_closing():
            return False
        if events:
            client.transport.write(b"%x\r\n%b\r\n" % (len(events), events))
            if reader.has_output:
                on_output(reader.events)
        return not client.writing_paused
