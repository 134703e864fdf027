"""A pod's port on loopback, as `kubectl port-forward` gives it.

The API server's proxy would not do: it takes the Authorization header for itself.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, suppress

import aiohttp

from ullage.kube.client import Kube
from ullage.kube.errors import KubeError
from ullage.kube.kinds import POD
from ullage.kube.pods import Pod

# One WebSocket carries one connection. A message's first byte is its channel, and each channel
# opens with the port's number.
_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = b"\x00", b"\x01"
_PORT_BYTES = 2
_CHUNK_BYTES = 64 * 1024
_BACKLOG = 1024


class Tunnel:
    """A listener on loopback. Each connection goes to whichever of `pods` then has fewest."""

    def __init__(
        self, kube: Callable[[], Kube], pods: Callable[[], Sequence[Pod]], port: int
    ) -> None:
        self._kube, self._pods, self._port = kube, pods, port
        self._connections: set[asyncio.Task[None]] = set()
        self._connections_by_pod: Counter[str] = Counter()
        self.failure: KubeError | None = None
        """Why a connection last failed, since its client sees only that it closed."""

    async def open(self) -> None:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=_BACKLOG)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def close(self) -> None:
        self._server.close()
        await _cancel(self._connections)

    def connect(self, pod: Pod) -> AbstractAsyncContextManager[aiohttp.ClientWebSocketResponse]:
        """Raises KubeError unless the cluster lets this user open such a connection."""
        path = f"{POD.path(pod.raw['metadata']['namespace'], pod.name)}/portforward"
        return self._kube().websocket(path, {"ports": str(self._port)}, _PROTOCOL)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._forward(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Until either side ends the connection."""
        pod = min(self._pods(), key=lambda pod: self._connections_by_pod[pod.name], default=None)
        if pod is None:
            return
        self._connections_by_pod[pod.name] += 1
        try:
            async with self.connect(pod) as socket:
                with suppress(OSError, aiohttp.ClientError):
                    await until_first_ends(_send(reader, socket), _receive(socket, writer))
        except KubeError as error:
            self.failure = error
        finally:
            self._connections_by_pod[pod.name] -= 1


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


async def until_first_ends(*coroutines: Coroutine[object, object, None]) -> None:
    """Cancels the others. Unlike a task group, it raises the first one's error as it is."""
    tasks = set(map(asyncio.create_task, coroutines))
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        await _cancel(tasks)


async def _cancel(tasks: set[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
