"""What was on a replica when requests began to fail there: sizes and ids, and never text."""

from heapq import nlargest, nsmallest
from statistics import mode

from ullage.admission.queue import RequestQueue
from ullage.api.failure import Incident, RequestSize
from ullage.gateway.backends.backend import Backend

_INCIDENTS_KEPT = 8
_REQUESTS_SHOWN = 3
# Failures this far apart are not one burst, even with nothing served between them.
_QUIET_SECONDS = 30.0
# An engine that has failed its requests may take this long to exit, and is then found empty.
_EXITING_SECONDS = 180.0
# Describing one visits every request, so errors among good answers must not cause it each time.
_SHORTEST_BURST_SECONDS = 1.0


class Incidents:
    """Keeps one incident for each burst of failures on a replica."""

    def __init__(self, queue: RequestQueue) -> None:
        self._queue = queue
        self._kept: list[tuple[float, Incident]] = []

    def note_failure(self, backend: Backend, now: float) -> None:
        """Call it before the failed request is released, which would move the queue."""
        recovered = backend.worked_at > backend.failing_since
        quiet_seconds = _QUIET_SECONDS if backend.requests else _EXITING_SECONDS
        is_over = recovered or now - backend.failed_at > quiet_seconds
        if is_over and now - backend.failing_since >= _SHORTEST_BURST_SECONDS:
            backend.failing_since = now
            self._kept.append((now, self._describe(backend, now)))
        backend.failed_at = now
        if len(self._kept) > _INCIDENTS_KEPT:
            # The replica with the most gives up its oldest, so that it crowds out no other's.
            names = [each.replica for _, each in self._kept]
            del self._kept[names.index(mode(names))]

    def recent(self, now: float) -> list[Incident]:
        return [
            incident.model_copy(update={"seconds_ago": round(now - then, 3)})
            for then, incident in self._kept
        ]

    def _describe(self, backend: Backend, now: float) -> Incident:
        active = [size for request in backend.requests if (size := request.size(now))]
        return Incident(
            replica=backend.name,
            seconds_ago=0,
            active_requests=len(active),
            active_tokens=sum(map(_tokens, active)),
            queued_requests=len(self._queue.by_request),
            queued_tokens=self._queue.prompt_tokens,
            kv_occupancy=backend.load.kv_occupancy if backend.load else None,
            largest=nlargest(_REQUESTS_SHOWN, active, key=_tokens),
            newest=nsmallest(_REQUESTS_SHOWN, active, key=lambda size: size.age_seconds),
        )


def _tokens(size: RequestSize) -> int:
    return size.prompt_tokens + size.output_tokens
