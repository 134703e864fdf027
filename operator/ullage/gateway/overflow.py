"""Sends what would be turned away to the user's own endpoint."""

import logging
import math
from collections import deque
from http import HTTPStatus
from time import monotonic

from aiohttp import hdrs, web
from multidict import CIMultiDict
from yarl import URL

from ullage.gateway.call import Call, Outcome
from ullage.gateway.headers import JSON, OVERFLOW, REQUEST_ID, Headers, Received, for_browser
from ullage.gateway.intake import for_overflow
from ullage.gateway.intake.documents import work_on
from ullage.gateway.keys import OwnKey
from ullage.gateway.metrics import Metrics
from ullage.gateway.relay import Attempt, Target
from ullage.gateway.settings import OverflowSettings
from ullage.gateway.upstream import Pool
from ullage.gateway.watchdog import Failed, Watchdog

_log = logging.getLogger(__name__)
# These say that the endpoint is set up wrongly, and not that one request was.
_SETUP_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class RateCap:
    """A sliding window, since a bucket that starts full lets twice the cap into one minute."""

    def __init__(self, requests_per_minute: float) -> None:
        requests = math.ceil(requests_per_minute)
        self._window_seconds = 60 * requests / requests_per_minute
        self._taken_at: deque[float] = deque(maxlen=requests)

    def take(self, now: float) -> bool:
        full = len(self._taken_at) == self._taken_at.maxlen
        if full and now - self._taken_at[0] < self._window_seconds:
            return False
        self._taken_at.append(now)
        return True


class Overflow:
    def __init__(
        self,
        settings: OverflowSettings,
        key: OwnKey | None,
        pool: Pool,
        watchdog: Watchdog,
        metrics: Metrics,
    ) -> None:
        self._settings = settings
        self._key = key
        self._pool = pool
        self._watchdog = watchdog
        self._counter = metrics.overflow
        self._cap = RateCap(settings.requests_per_minute)
        self.problem: str | None = None

    async def serve(self, call: Call) -> web.StreamResponse | None:
        """None when the request must be refused after all."""
        if not (call.route and call.route.overflows):
            return None
        if not self._cap.take(monotonic()):
            self._counter.labels("rate_capped").inc()
            return None
        attempt = Attempt(call, await self._target(call), self._watchdog)
        try:
            response = await attempt.run(self._pool)
        except Failed as failure:
            self._counter.labels(Outcome.FAILED).inc()
            self._note(call, failure)
            return None
        except BaseException:
            # A client that hangs up at the closing event has been served all the same.
            self._count(call)
            raise
        self._count(call)
        self.problem = None
        return response

    def _count(self, call: Call) -> None:
        self._counter.labels(call.outcome).inc()
        if call.outcome is Outcome.SERVED:
            call.outcome = Outcome.OVERFLOWED

    async def _target(self, call: Call) -> Target:
        """No header of the client's goes out, and of the endpoint's only the type comes back."""
        examined = call.examined
        assert examined is not None
        body = await work_on(examined.body, lambda _: for_overflow(examined, self._settings.model))
        headers: Headers = CIMultiDict(
            {hdrs.CONTENT_TYPE: JSON, hdrs.ACCEPT_ENCODING: "identity", REQUEST_ID: call.id}
        )
        headers[hdrs.USER_AGENT] = "ullage"
        if self._key and self._key.authorization:
            headers[hdrs.AUTHORIZATION] = self._key.authorization

        def answer_headers(received: Received) -> Headers:
            kind = received.get(hdrs.CONTENT_TYPE, JSON)
            added = {hdrs.CONTENT_TYPE: kind, hdrs.CACHE_CONTROL: "no-cache", OVERFLOW: "true"}
            return CIMultiDict(added | for_browser(call.request.headers))

        return Target(
            URL(self._settings.url.rstrip("/") + call.path.removeprefix("/v1")),
            headers,
            body,
            answer_headers,
            failing_statuses=range(HTTPStatus.MULTIPLE_CHOICES, 1000),
        )

    def _note(self, call: Call, failure: Failed) -> None:
        status = failure.answer.status if failure.answer is not None else None
        what = f"answered {status}" if status else f"failed ({failure.cause})"
        _log.warning("Request %s: the overflow endpoint %s", call.id, what)
        if status is None or status in _SETUP_STATUSES:
            self.problem = f"The overflow endpoint last {what}. Check its URL, model and key."
