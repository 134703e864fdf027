"""The ways in which an attempt fails, and when another is worth making."""

from collections.abc import Sequence
from enum import StrEnum

from aiohttp import web

from ullage.gateway.http.errors import Rejection, shutting_down


class FailureCause(StrEnum):
    UNREACHABLE = "unreachable"
    DISCONNECTED = "disconnected"
    ENGINE_ERROR = "engine_error"
    STALLED = "stalled"
    SHUTDOWN = "shutdown"


# A request may be what breaks an engine, so few get to see it. One that was never reached did not.
_RETRY_BUDGET = 12
_COSTS = {
    FailureCause.UNREACHABLE: 1,
    FailureCause.DISCONNECTED: 4,
    FailureCause.ENGINE_ERROR: 4,
    FailureCause.STALLED: 6,
    FailureCause.SHUTDOWN: _RETRY_BUDGET,
}


class AttemptFailed(Exception):
    """`response` is the upstream's own error, if it gave one."""

    def __init__(self, cause: FailureCause, response: web.Response | None = None) -> None:
        self.cause = cause
        self.response = response

    def rejection(self) -> Rejection:
        message = "The model's server {} before the answer was complete."
        if self.cause is FailureCause.SHUTDOWN:
            return shutting_down(message.format("was cut off by a shutdown"))
        if self.cause is FailureCause.STALLED:
            return Rejection(504, "engine_stalled", message.format("stopped making progress"))
        return Rejection(502, "engine_failed", message.format("failed"))


def may_retry(causes: Sequence[FailureCause], elsewhere: bool) -> bool:
    """`elsewhere` says that a replica is open which has not failed this request."""
    # A lost connection may only have been a stale one, or the replica may be restarting.
    transient = causes[-1] in (FailureCause.UNREACHABLE, FailureCause.DISCONNECTED)
    return (transient or elsewhere) and sum(_COSTS[cause] for cause in causes) < _RETRY_BUDGET
