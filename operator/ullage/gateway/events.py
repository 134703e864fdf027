"""Reads a stream in whole events, so that one that breaks can still end with an error event."""

from collections import deque

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError

from ullage.admission.ticket import Ticket
from ullage.api.units import MIB
from ullage.gateway.intake import TAIL_BYTES
from ullage.gateway.upstream import EVENT_AND_CHUNK_END, Reply
from ullage.gateway.watchdog import Watch

BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)
# Up to here an answer or an event is passed on only when whole, so that a cut can be mended.
HELD_BACK_BYTES = MIB

_EVENT_ENDS = (b"\n\n", b"\r\n\r\n")
# Usage and the closing event are among a stream's last few.
_LAST_CHUNKS = 4
_EVENT_HEAD_BYTES = 256


class Events:
    """Counts each event as an output token, and keeps the stream's tail."""

    def __init__(self, reply: Reply, ticket: Ticket, watch: Watch) -> None:
        self._reply = reply
        self._ticket = ticket
        self._watch = watch
        self._client: web.RequestHandler = watch.request.protocol
        self._tail = b""
        self._passed: deque[bytes] = deque(maxlen=_LAST_CHUNKS)
        self.unfinished = b""
        self.inside_event = False
        """Whether the last piece was part of an event too large to hold back."""

    @property
    def tail(self) -> bytes:
        if self._passed:
            self._keep(b"")
        return self._tail + self.unfinished

    async def read(self, pass_on: bool = False) -> bytes:
        """The next whole events, or nothing at the end, be it a proper one or not.

        With `pass_on`, events that need no care go straight to the client meanwhile.
        """
        reply = self._reply
        while not (events := self.unfinished and self._split()):
            try:
                more = reply.content.read_nowait()
                if not more:
                    if pass_on and reply.link.between_events and not self.unfinished:
                        reply.link.shortcut = self._pass_on
                    more = await reply.content.readany()
            except BROKEN:
                more = b""
            if not more:
                return b""
            self._watch.chunks += 1
            self.unfinished += more
        self._ticket.output_tokens += events.count(b"\n\n") or events.count(b"\r\n\r\n")
        self._keep(events if len(events) <= TAIL_BYTES else _abridged(events))
        return events

    def _pass_on(self, data: bytes) -> bool:
        """Nearly every read is one HTTP chunk with one event, and fit to send as it is."""
        size, _, rest = data.partition(b"\r\n")
        transport = self._client.transport
        if (
            len(rest) > TAIL_BYTES
            or size != b"%x" % (len(rest) - 2)
            or rest[-4:] != EVENT_AND_CHUNK_END
            or transport is None
            or transport.get_write_buffer_size() > TAIL_BYTES
            or transport.is_closing()
        ):
            return False
        transport.write(data)
        self._passed.append(data)
        self._ticket.output_tokens += rest.count(b"\n\n")
        self._watch.chunks += 1
        return True

    def _split(self) -> bytes:
        held = self.unfinished
        end = len(held) if held.endswith(b"\n\n") else _end_of_events(held)
        if not end and len(held) < HELD_BACK_BYTES:
            return b""
        self.inside_event = not end
        events, self.unfinished = (held[:end], held[end:]) if end else (held, b"")
        return events

    def _keep(self, events: bytes) -> None:
        passed = [chunk.partition(b"\r\n")[2][:-2] for chunk in self._passed]
        self._passed.clear()
        self._tail = b"".join([self._tail, *passed, events])[-TAIL_BYTES:]


def _end_of_events(text: bytes) -> int:
    return max(text.rfind(mark) + len(mark) if mark in text else 0 for mark in _EVENT_ENDS)


def _abridged(events: bytes) -> bytes:
    """Keeps both ends of a long last event, since servers put its type at either."""
    start = _end_of_events(events.rstrip())
    if len(events) - start <= TAIL_BYTES:
        return events[-TAIL_BYTES:]
    return events[start : start + _EVENT_HEAD_BYTES] + events[_EVENT_HEAD_BYTES - TAIL_BYTES :]
