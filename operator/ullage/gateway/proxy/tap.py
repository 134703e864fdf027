"""Acts on a response's bytes as they arrive, since waking a task for each token is dear."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from aiohttp import ClientResponse


async def tap_while(reply: ClientResponse | None, on_data: Callable[[], bool]) -> None:
    """Calls `on_data` now and after each read, until it returns False or the socket closes."""
    if not (on_data() and reply and reply.connection and not reply.connection.closed):
        return
    transport = cast(asyncio.Transport, reply.connection.transport)
    tap: Any = transport.get_protocol()
    if not isinstance(tap, _Tap):
        tap = _Tap(tap)
        transport.set_protocol(tap)
    tap.on_data, tap.waiter = on_data, asyncio.get_running_loop().create_future()
    await tap.waiter


class _Tap:
    """Passes everything on to aiohttp's protocol. It stays while the connection is reused."""

    on_data: Callable[[], bool] | None
    waiter: asyncio.Future[None]

    def __init__(self, protocol: asyncio.Protocol) -> None:
        self._protocol = protocol

    def data_received(self, data: bytes) -> None:
        self._protocol.data_received(data)
        if self.on_data and (self.waiter.done() or not self.on_data()):
            self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        self._protocol.connection_lost(error)
        self._wake()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._protocol, name)

    def _wake(self) -> None:
        self.on_data = None
        if not self.waiter.done():
            self.waiter.set_result(None)
