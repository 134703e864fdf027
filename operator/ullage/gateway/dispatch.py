"""Takes a request to a replica, and to another when that one fails before the first byte."""

import logging
from http import HTTPStatus
from time import monotonic

from aiohttp import web

from ullage.admission.ticket import Shed
from ullage.gateway.call import Call, Outcome
from ullage.gateway.fleet import Fleet
from ullage.gateway.headers import Headers, for_client
from ullage.gateway.intake import Rejection
from ullage.gateway.metrics import Metrics
from ullage.gateway.overflow import Overflow
from ullage.gateway.relay import Attempt, Target, rejection_for
from ullage.gateway.replica import Replica
from ullage.gateway.upstream import Pool
from ullage.gateway.watchdog import Cause, Failed, Watchdog

_log = logging.getLogger(__name__)

# A request may be what breaks an engine, so few get to see it. One that was never reached did not.
_ATTEMPT_BUDGET = 12
_COSTS = {
    Cause.UNREACHABLE: 1,
    Cause.DISCONNECTED: 4,
    Cause.ENGINE_ERROR: 4,
    Cause.STALLED: 6,
    Cause.SHUTDOWN: _ATTEMPT_BUDGET,
}
# With 501 the engine says that the model cannot do this, and every replica would.
_FAILING_STATUSES = frozenset(range(500, 1000)) - {HTTPStatus.NOT_IMPLEMENTED}
_WHY_SHED = {
    Shed.QUEUE_FULL: "its queue is full",
    Shed.QUEUE_BYTES: "its queue is full",
    Shed.QUEUE_TIMEOUT: "no room came free in time",
}


class Dispatcher:
    def __init__(
        self,
        fleet: Fleet,
        pool: Pool,
        watchdog: Watchdog,
        metrics: Metrics,
        overflow: Overflow | None,
    ) -> None:
        self._fleet = fleet
        self._pool = pool
        self._watchdog = watchdog
        self._metrics = metrics
        self._overflow = overflow

    async def serve(self, call: Call, headers: Headers) -> web.StreamResponse:
        failed_on: list[Replica] = []
        spent = 0
        while replica := await self._replica_for(call, failed_on):
            try:
                return await self._attempt(call, headers, replica, failed_on)
            except Failed as failure:
                self._note(call, replica, failure.cause)
                failed_on.append(replica)
                spent += _COSTS[failure.cause]
                if spent >= _ATTEMPT_BUDGET or not self._worth_retrying(failure.cause, failed_on):
                    call.outcome = Outcome.FAILED
                    if failure.answer is None:
                        raise rejection_for(failure.cause) from None
                    return failure.answer
                self._metrics.retries.labels(failure.cause.value).inc()
        return await self._turn_away(call)

    async def _replica_for(self, call: Call, failed_on: list[Replica]) -> Replica | None:
        if not (call.examined and call.takes_cache):
            return self._fleet.least_busy(but=failed_on)
        ticket = call.examined.ticket
        while True:
            await call.wait_for_room(ticket)
            if ticket.shed or ticket.replica is None:
                return None
            # It may have been closed between the decision and this task's turn.
            replica = self._fleet.replicas.get(ticket.replica)
            if replica and replica.open:
                return replica

    async def _attempt(
        self, call: Call, headers: Headers, replica: Replica, failed_on: list[Replica]
    ) -> web.StreamResponse:
        target = Target(
            replica.url(call.path),
            headers,
            call.body,
            for_client,
            _FAILING_STATUSES,
            replica=replica,
        )
        if call.takes_cache:
            sent_at = monotonic()
            target.on_success = lambda: self._fleet.served(replica, sent_at, after=failed_on)
        attempt = Attempt(call, target, self._watchdog)
        call.replica = replica
        replica.requests.add(call)
        try:
            response = await attempt.run(self._pool)
        except Failed as failure:
            call.note_failure(failure.cause)
            raise
        finally:
            replica.requests.remove(call)
            call.replica = None
        if attempt.broken_by:
            self._note(call, replica, attempt.broken_by)
        return response

    def _note(self, call: Call, replica: Replica, cause: Cause) -> None:
        _log.warning("Request %s failed on %s: %s", call.id, replica.name, cause)
        if cause is Cause.UNREACHABLE:
            self._fleet.unreachable(replica)
        elif cause is Cause.STALLED:
            self._fleet.stalled(replica)
        elif cause is not Cause.SHUTDOWN and call.takes_cache:
            self._fleet.failed(replica)

    def _worth_retrying(self, cause: Cause, failed_on: list[Replica]) -> bool:
        # A lost connection may only have been a stale one, or the replica may be restarting.
        passing = cause in (Cause.UNREACHABLE, Cause.DISCONNECTED)
        return passing or bool(self._fleet.open_replicas(but=failed_on))

    async def _turn_away(self, call: Call) -> web.StreamResponse:
        shed = call.examined.ticket.shed if call.examined else None
        call.leave_gate()
        if shed and self._overflow and (response := await self._overflow.serve(call)) is not None:
            return response
        if shed and self._fleet.open_replicas():
            why = _WHY_SHED.get(shed, "it has no room")
            message = f"The model is busy, and {why}. Try again later."
            raise Rejection(HTTPStatus.TOO_MANY_REQUESTS, shed.value, message)
        message = "No replica of the model is up. Try again later."
        raise Rejection(HTTPStatus.SERVICE_UNAVAILABLE, "no_replica", message)
