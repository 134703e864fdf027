"""Reads an upstream's response in parts that are safe to pass on."""

from collections import deque

from aiohttp import StreamReader

from ullage.api.units import MIB
from ullage.gateway.http.client import BROKEN
from ullage.gateway.http.routes import Route
from ullage.gateway.proxy.failures import AttemptFailed, FailureCause
from ullage.gateway.proxy.tails import TAIL_BYTES, ends_stream
from ullage.gateway.proxy.watchdog import Watch

# Up to this size, a response or an event is passed on only when whole. A cut in it can then still
# be retried, or reported in an error event.
_BUFFERED_BYTES = MIB
_EVENT_ENDS = (b"\n\n", b"\r\n\r\n")
_EVENT_HEAD_BYTES = 256
# Usage and the closing event are among a stream's last few.
_LAST_PARTS = 8
# aiohttp raises RuntimeError for a read from a connection that it has closed itself.
_CUT = (*BROKEN, RuntimeError)


class ResponseReader:
    """For a response that is not a stream of events."""

    def __init__(self, content: StreamReader, route: Route, watch: Watch) -> None:
        self._content = content
        self._route = route
        self._watch = watch
        self._last_parts: deque[bytes] = deque(maxlen=_LAST_PARTS)
        self.at_end = False
        self.events = 0
        self.has_output = False

    @property
    def tail(self) -> bytes:
        return b"".join(self._last_parts)[-TAIL_BYTES:]

    async def read(self) -> bytes:
        """The next part. Raises AttemptFailed if the response is cut short."""
        part, wanted_bytes = bytearray(), 1 if self._last_parts else _BUFFERED_BYTES
        while len(part) < wanted_bytes and not self._content.at_eof():
            try:
                part += await self._content.readany()
            except _CUT:
                raise AttemptFailed(FailureCause.DISCONNECTED) from None
            self._watch.chunks += 1
        self.at_end = self._content.at_eof()
        self._last_parts.append(bytes(part[-TAIL_BYTES:]))
        return bytes(part)


class EventReader(ResponseReader):
    """For server-sent events, which it counts. It must end with its route's closing event."""

    _unfinished = b""
    inside_event = False
    """Whether the last part ended within an event too large to buffer."""

    async def read(self) -> bytes:
        while True:
            try:
                more = await self._content.readany()
            except _CUT:
                more = b""
            self._watch.chunks += 1
            events = self._whole_events(self._unfinished + more)
            if not more or self._content.at_eof():
                if ends_stream(self._route, self.tail + self._unfinished):
                    self._last_parts.append(self._unfinished)
                    self.at_end = self.has_output = True
                    return events + self._unfinished
                if not events:
                    raise AttemptFailed(FailureCause.DISCONNECTED)
            if events:
                return events

    def _whole_events(self, data: bytes) -> bytes:
        end = len(data) if data[-2:] == b"\n\n" else _end_of_events(data)
        if not end and len(data) < _BUFFERED_BYTES:
            self._unfinished = data
            return b""
        self.inside_event = not end
        events, self._unfinished = (data[:end], data[end:]) if end else (data, b"")
        self.events += events.count(b"\n\n") or events.count(b"\r\n\r\n")
        self.has_output = self.has_output or self._route.token_mark in events
        self._last_parts.append(events if len(events) <= TAIL_BYTES else _abridged(events))
        return events


def _end_of_events(text: bytes) -> int:
    return max(text.rfind(mark) + len(mark) if mark in text else 0 for mark in _EVENT_ENDS)


def _abridged(events: bytes) -> bytes:
    """Keeps both ends of a long last event, since servers put its type at either."""
    start = _end_of_events(events.rstrip())
    if len(events) - start <= TAIL_BYTES:
        return events[-TAIL_BYTES:]
    return events[start : start + _EVENT_HEAD_BYTES] + events[_EVENT_HEAD_BYTES - TAIL_BYTES :]
