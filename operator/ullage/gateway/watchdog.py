"""Ends attempts that have stopped moving. One sweep serves all, so a chunk costs no timer."""

import asyncio
from enum import StrEnum
from time import monotonic
from types import TracebackType
from typing import Self

from aiohttp import web

from ullage.gateway.replica import Replica

# The multiple of the stall timeout for a silence that may well be work: a preempted stream, or
# an answer in one piece from an engine that shows no counters.
_BENEFIT_OF_DOUBT = 10


class Cause(StrEnum):
    UNREACHABLE = "unreachable"
    DISCONNECTED = "disconnected"
    ENGINE_ERROR = "engine_error"
    STALLED = "stalled"
    SHUTDOWN = "shutdown"


class Failed(Exception):
    """An attempt went wrong. `answer` is the upstream's own account of it, if it gave one."""

    def __init__(self, cause: Cause, answer: web.Response | None = None) -> None:
        self.cause = cause
        self.answer = answer


class Watch:
    """Around one attempt. When the watchdog ends it, the block raises Failed."""

    def __init__(
        self,
        watches: set["Watch"],
        request: web.BaseRequest,
        replica: Replica | None,
        streamed: bool,
    ) -> None:
        self._watches = watches
        self._cause: Cause | None = None
        self.request = request
        self.replica = replica
        self.streamed = streamed
        self.chunks = 0
        self.chunks_at_last_sweep = 0
        self.moved_at = monotonic()

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._watches.add(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._watches.discard(self)
        # A cancellation that remains is the client's leaving.
        if self._cause and self._task.uncancel() == 0 and kind is asyncio.CancelledError:
            raise Failed(self._cause) from None

    def end(self, cause: Cause) -> None:
        if self._cause is None:
            self._cause = cause
            self._task.cancel()


class Watchdog:
    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._watches: set[Watch] = set()

    def watch(self, request: web.BaseRequest, replica: Replica | None, streamed: bool) -> Watch:
        return Watch(self._watches, request, replica, streamed)

    def end_all(self, cause: Cause) -> None:
        for watch in self._watches:
            watch.end(cause)

    def sweep(self, now: float) -> None:
        for watch in self._watches:
            if watch.chunks != watch.chunks_at_last_sweep:
                watch.chunks_at_last_sweep, watch.moved_at = watch.chunks, now
                if watch.replica:
                    watch.replica.progress_at = now
        for watch in [each for each in self._watches if now - each.moved_at > self._stall_seconds]:
            if watch.request.protocol.writing_paused and watch.request.transport:
                # The client has stopped reading, so no error could reach it.
                watch.request.transport.abort()
            elif self._stalled(watch, now):
                watch.end(Cause.STALLED)

    def _stalled(self, watch: Watch, now: float) -> bool:
        replica = watch.replica
        beyond_doubt = now - watch.moved_at > _BENEFIT_OF_DOUBT * self._stall_seconds
        if replica and now - replica.progress_at <= self._stall_seconds:
            return watch.chunks > 0 and beyond_doubt
        if not watch.streamed and (replica is None or replica.hides_progress):
            return beyond_doubt
        return True
