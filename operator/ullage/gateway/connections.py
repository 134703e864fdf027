"""Clients' connections: slow and malformed headers, and closing without losing a request."""

import asyncio
import math
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from time import monotonic
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ullage.api.refusal import Refusal
from ullage.api.units import KIB
from ullage.gateway.headers import JSON
from ullage.gateway.intake import Rejection, error_body
from ullage.gateway.settings import Patience

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

READ_BUFFER_BYTES = 32 * KIB
_BACKLOG = 4096
_MALFORMED = "This is not valid HTTP/1.1, or its headers are too large (8 KiB each, 128 in all)."


class Connection(web.RequestHandler):
    def __init__(self, listener: "Listener", server: web.Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=listener.patience.keep_alive_seconds,
            lingering_time=listener.patience.sender_seconds,
            read_bufsize=READ_BUFFER_BYTES,
            auto_decompress=False,
        )
        self.listener = listener
        self.opened_at = self.idle_since = monotonic()
        self.busy = False
        self.headers_since: float | None = None

    def data_received(self, data: bytes) -> None:
        if not self.busy and self.headers_since is None and data and not data.isspace():
            self.headers_since = monotonic()
        super().data_received(data)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        # aiohttp would log and echo the offending line, which may hold a key.
        if not isinstance(exc, HttpProcessingError):
            return super().handle_error(request, status, exc, message)
        body = self._refuse(HTTPStatus.BAD_REQUEST, "malformed_http", _MALFORMED)
        response = web.Response(status=HTTPStatus.BAD_REQUEST, body=body, content_type=JSON)
        response.force_close()
        return response

    def log_exception(self, *args: Any, **kw: Any) -> None:
        if not isinstance(kw.get("exc_info"), web.RequestPayloadError | HttpProcessingError):
            super().log_exception(*args, **kw)

    def must_close_after(self, request: web.BaseRequest) -> bool:
        # What is left of an unread body could not be told from a slow next request.
        return self.listener.draining or not request.content.is_eof()

    def time_out(self) -> None:
        if self.transport:
            message = "The request's headers arrived too slowly."
            body = self._refuse(HTTPStatus.REQUEST_TIMEOUT, "slow_sender", message)
            self.transport.write(
                b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n"
                b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
                % (len(body), body)
            )
        self.force_close()

    def _refuse(self, status: int, code: str, message: str) -> bytes:
        self.listener.on_refusal(code)
        return error_body(None, Rejection(status, code, message))


class Listener:
    def __init__(
        self, handler: Handler, patience: Patience, on_refusal: Callable[[str], None]
    ) -> None:
        self._handler = handler
        self._server = web.Server(self._handle, handler_cancellation=True)
        self._sockets: asyncio.Server | None = None
        self._last_call_at = math.inf
        self.patience = patience
        self.on_refusal = on_refusal
        self.draining = False

    async def listen(self, host: str, port: int) -> int:
        """Returns the port, which the system chooses when given 0."""
        try:
            self._sockets = await asyncio.get_running_loop().create_server(
                lambda: Connection(self, self._server), host or None, port, backlog=_BACKLOG
            )
        except (OSError, UnicodeError) as error:
            cause = str(getattr(error, "strerror", None) or error).rpartition(": ")[2]
            raise Refusal(
                "CannotListen",
                f"cannot listen on {host}:{port}: {cause}; choose another --host or port",
            ) from None
        for listening in self._sockets.sockets:
            # Inherited by each connection. The kernel then drops a peer that takes no more data,
            # even one for which only the end of a finished answer is left.
            with suppress(AttributeError, OSError):
                milliseconds = int(
                    1000 * (self.patience.stall_seconds + self.patience.keep_alive_seconds)
                )
                listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        return int(self._sockets.sockets[0].getsockname()[1])

    def came_too_late(self, request: web.BaseRequest) -> bool:
        connection = request.protocol
        return isinstance(connection, Connection) and connection.opened_at > self._last_call_at

    def begin_draining(self) -> None:
        """Each connection gets one more request. Closing an idle one at once could lose that."""
        self.draining = True
        self._last_call_at = monotonic() + self.patience.last_call_seconds

    def drained(self) -> bool:
        return all(each.opened_at > self._last_call_at for each in self._connections())

    def sweep(self, now: float) -> None:
        for connection in self._connections():
            if connection.busy:
                continue
            if connection.headers_since is not None:
                if now - connection.headers_since > self.patience.sender_seconds:
                    connection.time_out()
            elif now > max(
                self._last_call_at, connection.idle_since + self.patience.last_call_seconds
            ):
                connection.force_close()

    async def close(self) -> None:
        if self._sockets:
            self._sockets.close()
        self._server.pre_shutdown()
        await self._server.shutdown(timeout=0.25)

    def _connections(self) -> list[Connection]:
        return [each for each in self._server.connections if isinstance(each, Connection)]

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, Connection)
        connection.busy, connection.headers_since = True, None
        try:
            response = await self._handler(request)
            if not response.prepared and connection.must_close_after(request):
                response.force_close()
            return response
        finally:
            # While an unread body is being discarded, the connection is not idle.
            connection.busy, connection.idle_since = not request.content.is_eof(), monotonic()
