"""Hands a stream's bytes on as they arrive, since waking a task for each token is dear."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiohttp import ClientResponse, StreamReader

Sink = Callable[[bytes], bool]
"""Takes a part of the body, and says whether it can take another."""


async def tap_into(sink: Sink, reply: ClientResponse | None) -> None:
    """Returns when `sink` is full, or at an end or a fault, which the next read then meets."""
    if reply and reply.connection and not reply.connection.closed:
        transport: Any = reply.connection.transport
        tap = transport.get_protocol()
        if not isinstance(tap, _Tap):
            transport.set_protocol(tap := _Tap(tap))
        await tap.open(reply.content, sink)


class _Tap:
    """Stands between a socket and aiohttp's protocol, and stays while the connection is reused."""

    def __init__(self, protocol: asyncio.Protocol) -> None:
        self._protocol = protocol

    def open(self, content: StreamReader, sink: Sink) -> asyncio.Future[None]:
        self._content, self._sink = content, sink
        self._closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._between_chunks = False
        self._pass_parsed()
        return self._closed

    def data_received(self, data: bytes) -> None:
        if self._between_chunks and not self._closed.done():
            # The usual read is exactly one HTTP chunk, which aiohttp's parser will not miss.
            part = data[data.find(b"\n") + 1 : -2]
            if part and data == b"%x\r\n%b\r\n" % (len(part), part):
                if not self._sink(part):
                    self._close()
                return
        self._protocol.data_received(data)
        # A CRLF that follows an event, and is not in the body, can only be the end of a chunk.
        self._between_chunks = self._pass_parsed().endswith(b"\n\n") and data.endswith(b"\n\n\r\n")

    def connection_lost(self, error: Exception | None) -> None:
        self._protocol.connection_lost(error)
        self._close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._protocol, name)

    def _pass_parsed(self) -> bytes:
        """Returns the last part."""
        content, part = self._content, b""
        while not self._closed.done():
            if content.is_eof() or content.exception():
                self._close()
            elif not (more := content.read_nowait()):
                break
            elif not self._sink(part := more):
                self._close()
        return part

    def _close(self) -> None:
        if not self._closed.done():
            self._closed.set_result(None)
