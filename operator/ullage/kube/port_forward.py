"""A pod's port on loopback, as `kubectl port-forward` gives it.

The API server's proxy would not do: it takes the Authorization header for itself.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import aiohttp

from ullage.kube.client import Kube
from ullage.kube.errors import KubeError
from ullage.kube.kinds import POD

# One WebSocket carries one connection. A message's first byte is its channel, and each channel
# opens with the port's number.
_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = b"\x00", b"\x01"
_PORT_BYTES = 2
_CHUNK_BYTES = 64 * 1024
_BACKLOG = 1024


@dataclass(frozen=True)
class PodPort:
    namespace: str
    pod: str
    port: int


async def try_forward(kube: Kube, to: PodPort) -> None:
    """Raises KubeError unless the cluster lets this user open such a connection."""
    async with kube.websocket(*_request(to)):
        pass


async def forward(
    kube: Kube, to: PodPort, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Forwards one connection until either side ends it."""
    async with kube.websocket(*_request(to)) as socket:
        directions = [
            asyncio.create_task(_send(reader, socket)),
            asyncio.create_task(_receive(socket, writer)),
        ]
        try:
            ended, _ = await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
            with suppress(OSError, aiohttp.ClientError):
                ended.pop().result()
        finally:
            for direction in directions:
                direction.cancel()
            await asyncio.gather(*directions, return_exceptions=True)


def _request(to: PodPort) -> tuple[str, dict[str, str], str]:
    return f"{POD.path(to.namespace, to.pod)}/portforward", {"ports": str(to.port)}, _PROTOCOL


async def _send(reader: asyncio.StreamReader, socket: aiohttp.ClientWebSocketResponse) -> None:
    while chunk := await reader.read(_CHUNK_BYTES):
        await socket.send_bytes(_DATA + chunk)


async def _receive(socket: aiohttp.ClientWebSocketResponse, writer: asyncio.StreamWriter) -> None:
    opened = set()
    async for message in socket:
        if message.type is not aiohttp.WSMsgType.BINARY:
            return
        channel, payload = message.data[:1], message.data[1:]
        if channel not in opened:
            opened.add(channel)
            payload = payload[_PORT_BYTES:]
        if payload and channel == _ERROR:
            raise KubeError(0, "ForwardFailed", "the node could not connect to its port")
        if payload and channel == _DATA:
            writer.write(payload)
            await writer.drain()


ConnectionHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class Tunnel:
    """A listener on loopback that hands each connection to `handler`."""

    def __init__(self, handler: ConnectionHandler) -> None:
        self._handler = handler
        self._server: asyncio.Server | None = None
        self._connections: set[asyncio.Task[None]] = set()
        self.url = ""
        self.failure: KubeError | None = None
        """Why a connection last failed, since its client sees only that it closed."""

    async def open(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=_BACKLOG)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await self._handler(reader, writer)
        except KubeError as error:
            self.failure = error
