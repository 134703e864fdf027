"""Clients' connections: slow and malformed headers, and closing without losing a request."""

import asyncio
import logging
import math
import socket
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from http import HTTPStatus
from time import monotonic
from typing import Any, cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ullage.api.refusal import Refusal
from ullage.api.units import KIB
from ullage.gateway.http.errors import Rejection, error_body
from ullage.gateway.settings import Timeouts

READ_BUFFER_BYTES = 32 * KIB
MALFORMED_ERRORS = (web.RequestPayloadError, HttpProcessingError)
_BACKLOG = 4096
_MALFORMED = "This is not valid HTTP/1.1, or its headers are too large (8 KiB each, 128 in all)."

# aiohttp would log the line that it cannot parse, which may hold a key.
_server_log = logging.getLogger(__name__)
_server_log.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], MALFORMED_ERRORS))
)


class Connection(asyncio.Protocol):
    """A layer between the socket and aiohttp: the protocol of one and the transport of the other.

    aiohttp has no hook for what happens before a request is parsed, or for a client that has
    stopped reading. This sees both through asyncio's interfaces alone.
    """

    def __init__(self, listener: "Listener", protocol: asyncio.Protocol) -> None:
        self._listener = listener
        self._protocol = protocol
        self._holding = False
        self._held = b""
        self.opened_at = self.idle_since = monotonic()
        self.busy = False
        self.headers_since: float | None = None
        self.writing_paused = False

    @property
    def opened_too_late(self) -> bool:
        return self.opened_at > self._listener.accepts_until

    async def begin(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        """Prepares a response. Its headers wait for the first write, which saves a packet."""
        # What is left of an unread body could not be told from a slow next request.
        if self._listener.draining or not request.content.is_eof():
            response.force_close()
        self._holding = True
        try:
            await response.prepare(request)
        finally:
            self._holding = False

    def flush(self) -> None:
        """Sends the headers of a response that had no body."""
        if self._held and not self.is_closing():
            self.write(b"")

    def refuse(self, status: HTTPStatus, code: str, message: str) -> None:
        self._listener.on_refusal(code)
        body = error_body(None, Rejection(status, code, message))
        self.transport.write(
            b"HTTP/1.1 %d %b\r\nConnection: close\r\nContent-Type: application/json\r\n"
            b"Content-Length: %d\r\n\r\n%b" % (status, status.phrase.encode(), len(body), body)
        )
        self.transport.close()

    # The socket's side.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.is_closing = transport.is_closing
        self._listener.connections.add(self)
        self._protocol.connection_made(cast(asyncio.Transport, self))

    def data_received(self, data: bytes) -> None:
        if not self.busy and self.headers_since is None and not data.isspace():
            self.headers_since = monotonic()
        self._protocol.data_received(data)

    def pause_writing(self) -> None:
        self.writing_paused = True
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self.writing_paused = False
        self._protocol.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._listener.connections.discard(self)
        self._protocol.connection_lost(error)

    # aiohttp's side.

    def write(self, data: bytes) -> None:
        if self._holding:
            self._held += data
        elif self.busy or data[9:12] != b"400":
            self.transport.write(self._held + data)
            self._held = b""
        else:
            # No handler runs, so this is aiohttp's own answer, which quotes the request.
            self.refuse(HTTPStatus.BAD_REQUEST, "malformed_http", _MALFORMED)

    def writelines(self, parts: Iterable[bytes]) -> None:
        self.write(b"".join(parts))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "transport"), name)


class Listener:
    """One port, and the connections that are open on it."""

    def __init__(
        self,
        handler: Callable[[web.BaseRequest, Connection], Awaitable[web.StreamResponse]],
        timeouts: Timeouts,
        on_refusal: Callable[[str], None],
    ) -> None:
        self._handler = handler
        self._timeouts = timeouts
        self._server = web.Server(
            self._handle,
            handler_cancellation=True,
            logger=_server_log,
            access_log=None,
            keepalive_timeout=timeouts.keep_alive_seconds,
            lingering_time=timeouts.sender_seconds,
            read_bufsize=READ_BUFFER_BYTES,
            auto_decompress=False,
        )
        self._sockets: asyncio.Server | None = None
        self.on_refusal = on_refusal
        self.connections: set[Connection] = set()
        self.accepts_until = math.inf
        self.draining = False

    async def listen(self, host: str, port: int) -> int:
        """Returns the port, which the system chooses when given 0."""
        try:
            self._sockets = await asyncio.get_running_loop().create_server(
                lambda: Connection(self, self._server()), host or None, port, backlog=_BACKLOG
            )
        except (OSError, UnicodeError) as error:
            cause = str(getattr(error, "strerror", None) or error).rpartition(": ")[2]
            message = f"cannot listen on {host}:{port}: {cause}; choose another --host or port"
            raise Refusal("CannotListen", message) from None
        # Inherited by each connection. The kernel then drops a peer that takes no more data,
        # even one for which only the end of a finished response is left.
        seconds = self._timeouts.stall_seconds + self._timeouts.keep_alive_seconds
        for each in self._sockets.sockets:
            with suppress(AttributeError, OSError):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * seconds))
        return int(self._sockets.sockets[0].getsockname()[1])

    def begin_draining(self) -> None:
        """Each connection gets one more request. Closing an idle one at once could lose that."""
        self.draining = True
        self.accepts_until = monotonic() + self._timeouts.grace_seconds

    def drained(self) -> bool:
        return all(each.opened_too_late for each in self.connections)

    def sweep(self, now: float) -> None:
        for each in [each for each in self.connections if not (each.busy or each.is_closing())]:
            if each.headers_since is None:
                if now > max(self.accepts_until, each.idle_since + self._timeouts.grace_seconds):
                    each.transport.close()
            elif now - each.headers_since > self._timeouts.sender_seconds:
                message = "The request's headers arrived too slowly."
                each.refuse(HTTPStatus.REQUEST_TIMEOUT, "slow_sender", message)

    async def close(self) -> None:
        if self._sockets:
            self._sockets.close()
        for idle in [each for each in self.connections if not each.busy]:
            idle.transport.close()
        await self._server.shutdown(timeout=0.25)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection: object = request.transport
        if not isinstance(connection, Connection):
            raise asyncio.CancelledError  # The client has left already.
        connection.busy, connection.headers_since = True, None
        try:
            response = await self._handler(request, connection)
            if not response.prepared:
                with suppress(ConnectionError):
                    await connection.begin(request, response)
                    await response.write_eof()
            connection.flush()
            return response
        finally:
            # While an unread body is being discarded, the connection is not idle.
            connection.busy, connection.idle_since = not request.content.is_eof(), monotonic()
