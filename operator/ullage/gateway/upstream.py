"""Connections to the servers that answer requests.

This is aiohttp's client protocol without its session. Cookies, redirects and tracing are not
wanted here, and with a task woken for every token they were most of a request's cost.
"""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from http import HTTPStatus
from time import monotonic

from aiohttp import StreamReader, hdrs
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, StreamWriter
from yarl import URL

from ullage.api.units import KIB
from ullage.gateway.connections import READ_BUFFER_BYTES
from ullage.gateway.headers import Headers, Received

# vLLM closes an idle connection after 5 s, and a request sent at that moment would be lost.
KEEP_ALIVE_SECONDS = 4
EVENT_AND_CHUNK_END = b"\n\n\r\n"
_CONNECT_SECONDS = 5
_UPLOAD_PART_BYTES = 256 * KIB

_Origin = tuple[str, int, bool]


class Unreachable(Exception):
    """No connection was made, so the server has seen nothing."""


class Link(ResponseHandler):
    """`shortcut` is offered each read that begins between two events, ahead of the parser.

    It may take only whole HTTP chunks, which the parser does not miss. When it declines it is
    removed, so that nothing overtakes what the parser was given.
    """

    def __init__(self) -> None:
        super().__init__(asyncio.get_running_loop())
        self.set_response_params(
            read_until_eof=True, auto_decompress=False, read_bufsize=READ_BUFFER_BYTES
        )
        self.shortcut: Callable[[bytes], bool] | None = None
        self.between_events = False
        self.idle_since = 0.0
        self._held_up = False

    def pause_reading(self) -> None:
        self._held_up = True
        super().pause_reading()

    def resume_reading(self, *args: bool, **options: bool) -> None:
        # Called for each chunk that is read, and would run the parser on nothing each time.
        if self._held_up:
            self._held_up = False
            super().resume_reading(*args, **options)

    def set_exception(self, exc: BaseException, *cause: BaseException) -> None:
        # aiohttp tells of a malformed chunk only to one who waits for the next answer.
        if isinstance(exc, HttpProcessingError) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(exc)
        super().set_exception(exc, *cause)

    def data_received(self, data: bytes) -> None:
        if self.shortcut and self.shortcut(data):
            return
        self.shortcut = None
        if data:
            self.between_events = data.endswith(EVENT_AND_CHUNK_END)
        super().data_received(data)


@dataclass(slots=True)
class Reply:
    status: int
    headers: Received
    chunked: bool
    content: StreamReader
    link: Link
    origin: _Origin


class Pool:
    def __init__(self) -> None:
        self._idle: dict[_Origin, list[Link]] = defaultdict(list)

    async def send(self, method: str, url: URL, headers: Headers, body: bytes | None) -> Reply:
        """The caller owes a `release` of the reply."""
        origin, headers[hdrs.HOST], path = _parts_of(url)
        if (link := self._take(origin)) is None:
            link = await _connect(origin)
        try:
            # A server may answer, and hang up, before it has read everything.
            with suppress(ConnectionError):
                await _write(link, f"{method} {path} HTTP/1.1", headers, body)
            message, content = await link.read()
            while message.code < HTTPStatus.OK:
                message, content = await link.read()
        except BaseException:
            link.abort()
            raise
        return Reply(message.code, message.headers, bool(message.chunked), content, link, origin)

    def release(self, reply: Reply) -> None:
        link = reply.link
        link.shortcut = None
        if reply.content.at_eof() and link.is_connected() and not link.should_close:
            link.idle_since = monotonic()
            self._idle[reply.origin].append(link)
        else:
            # This is what makes the engine abort its work.
            link.abort()

    def close_idle(self, since: float) -> None:
        for origin, links in list(self._idle.items()):
            while links and links[0].idle_since <= since:
                links.pop(0).abort()
            if not links:
                del self._idle[origin]

    def _take(self, origin: _Origin) -> Link | None:
        links, now = self._idle[origin], monotonic()
        while links:
            link = links.pop()
            fresh = now - link.idle_since < KEEP_ALIVE_SECONDS
            if fresh and link.is_connected() and not link.should_close:
                return link
            link.abort()
        return None


@lru_cache(maxsize=4096)
def _parts_of(url: URL) -> tuple[_Origin, str, str]:
    origin = (url.raw_host or "", url.port or 0, url.scheme == "https")
    return origin, url.host_port_subcomponent or "", url.raw_path


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


async def _connect(origin: _Origin) -> Link:
    host, port, secure = origin
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, link = await asyncio.get_running_loop().create_connection(
                Link, host, port, ssl=_tls() if secure else None
            )
    except OSError:
        raise Unreachable from None
    return link


async def _write(link: Link, line: str, headers: Headers, body: bytes | None) -> None:
    if body is not None:
        headers[hdrs.CONTENT_LENGTH] = str(len(body))
    writer = StreamWriter(link, asyncio.get_running_loop())
    await writer.write_headers(line, headers)
    if body is None or len(body) <= _UPLOAD_PART_BYTES:
        await writer.write_eof(body or b"")
        return
    # In one piece it would be copied whole.
    for start in range(0, len(body), _UPLOAD_PART_BYTES):
        await writer.write(body[start : start + _UPLOAD_PART_BYTES])
