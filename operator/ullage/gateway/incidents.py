"""What was on a replica when requests began to fail there: sizes and ids, and never text."""

from collections import deque
from heapq import nlargest, nsmallest

from ullage.admission.gate import Gate
from ullage.api.failure import Incident, RequestSize
from ullage.gateway.replica import Replica

_INCIDENTS_KEPT = 8
_REQUESTS_SHOWN = 3
# Failures this far apart are not one burst, even with nothing served between them.
_QUIET_SECONDS = 30.0
# Taking stock visits every request, so errors among good answers must not cause it each time.
_SHORTEST_BURST_SECONDS = 1.0


class Incidents:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._kept: deque[tuple[float, Incident]] = deque(maxlen=_INCIDENTS_KEPT)

    def note_failure(self, replica: Replica, now: float) -> None:
        """Call it before the failed request leaves the gate, which would move the queue."""
        recovered = replica.worked_at > replica.failing_since
        is_over = recovered or now - replica.failed_at > _QUIET_SECONDS
        if is_over and now - replica.failing_since >= _SHORTEST_BURST_SECONDS:
            replica.failing_since = now
            self._kept.append((now, self._take_stock(replica, now)))
        replica.failed_at = now

    def recent(self, now: float) -> list[Incident]:
        return [
            incident.model_copy(update={"seconds_ago": round(now - then, 3)})
            for then, incident in self._kept
        ]

    def _take_stock(self, replica: Replica, now: float) -> Incident:
        active = [size for request in replica.requests if (size := request.size(now))]
        queue = self._gate.snapshot()
        return Incident(
            replica=replica.name,
            seconds_ago=0,
            active_requests=len(active),
            active_tokens=sum(map(_tokens, active)),
            queued_requests=queue.queued_requests,
            queued_tokens=queue.queued_prompt_tokens,
            kv_occupancy=replica.load.kv_occupancy if replica.load else None,
            largest=nlargest(_REQUESTS_SHOWN, active, key=_tokens),
            newest=nsmallest(_REQUESTS_SHOWN, active, key=lambda size: size.age_seconds),
        )


def _tokens(size: RequestSize) -> int:
    return size.prompt_tokens + size.output_tokens
