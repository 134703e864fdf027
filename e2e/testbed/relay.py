"""A TCP relay: `relay.py LISTEN HOST PORT`, where LISTEN is a port or `fd:N`.

An inherited socket goes on listening in the network namespace where it was made, which is how the
host reaches into the local node. This file also runs alone in a pod: standard library only.
"""

import asyncio
import contextlib
import socket
import sys

CHUNK_BYTES = 65536


async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while chunk := await source.read(CHUNK_BYTES):
            sink.write(chunk)
            await sink.drain()


async def serve(listener: socket.socket, host: str, port: int) -> None:
    async def relay(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            from_server, to_server = await asyncio.open_connection(host, port)
            with contextlib.closing(to_server):
                # Either side's end closes both, so that a server sees its client leave at once.
                pumps = [
                    asyncio.create_task(pump(from_client, to_server)),
                    asyncio.create_task(pump(from_server, to_client)),
                ]
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
                for task in pumps:
                    task.cancel()

    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    server = await asyncio.start_server(relay, sock=listener, backlog=1024)
    print("relaying", flush=True)
    await server.serve_forever()


def main(listen: str, host: str, port: str) -> None:
    if listen.startswith("fd:"):
        listener = socket.socket(fileno=int(listen.removeprefix("fd:")))
    else:
        listener = socket.create_server(("127.0.0.1", int(listen)))
    asyncio.run(serve(listener, host, int(port)))


if __name__ == "__main__":
    main(*sys.argv[1:])
