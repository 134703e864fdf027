"""One replica as the gateway knows it, and the gateway's own requests to it."""

import json
import math
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Protocol

import aiohttp
from yarl import URL

from ullage.api.failure import RequestSize
from ullage.api.units import MIB
from ullage.gateway.http.client import BROKEN
from ullage.gateway.http.headers import own_headers
from ullage.gateway.http.keys import Keys
from ullage.process.responses import MAX_BODY_BYTES, fetch
from ullage.vllm.metrics import EngineLoad, MetricsUnreadable, parse_load

# Seconds and bytes. The response to a count lists every token.
_POLL_LIMITS = 3, MAX_BODY_BYTES
_COUNT_LIMITS = 10, 32 * MIB


class ActiveRequest(Protocol):
    def size(self, now: float) -> RequestSize | None:
        """None for one that holds no cache."""


@dataclass(eq=False)
class Backend:
    name: str
    base_url: str
    listed: bool = True
    """False once it is terminating, unready or gone. It keeps the requests that it has."""
    up: bool = False
    """Whether it answers."""
    routable: bool = False
    """Whether it may be given work."""
    requests: set[ActiveRequest] = field(default_factory=set)
    load: EngineLoad | None = None
    """None while its metrics cannot be understood."""
    problem: str | None = None
    max_model_len: int | None = None

    asked_at: float = -math.inf
    described_at: float = -math.inf
    missed_polls: int = 0
    progress_at: float = -math.inf
    stalled_at: float = -math.inf
    failures_in_a_row: int = 0
    ejected_until: float = -math.inf
    failing_since: float = -math.inf
    """The first failure of the latest burst."""
    failed_at: float = -math.inf
    worked_at: float = -math.inf
    """When it came up, or was sent a request that it then answered."""

    def url(self, path: str) -> URL:
        return URL(self.base_url + path)

    @property
    def hides_progress(self) -> bool:
        """Whether it could be working hard with no sign of it."""
        return self.up and (self.load is None or self.load.generated_tokens_total is None)

    def come_up(self, now: float) -> None:
        """It may have been restarted, and with another context."""
        self.up, self.max_model_len, self.failures_in_a_row = True, None, 0
        self.described_at = self.ejected_until = -math.inf
        self.worked_at = now

    def is_ejected(self, now: float) -> bool:
        # A hung engine goes on serving its last figures.
        frozen = self.stalled_at > self.progress_at and self.load and self.load.running_requests
        return now < self.ejected_until or bool(frozen)


class NoAnswer(Exception):
    """The engine is down. `refused` says that it took no connection."""

    def __init__(self, refused: bool = False) -> None:
        self.refused = refused


@dataclass
class Probes:
    """Asks an engine for its load, its context and token counts."""

    session: aiohttp.ClientSession
    keys: Keys

    async def load(self, backend: Backend) -> EngineLoad:
        """Raises NoAnswer when it is down, and MetricsUnreadable when it only gives no load."""
        status, content = await self._ask(backend, "/metrics")
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            health_status, _ = await self._ask(backend, "/health")
            if health_status != HTTPStatus.OK:
                raise NoAnswer
        if status != HTTPStatus.OK:
            raise MetricsUnreadable(f"its /metrics answers {status}")
        if content is None:
            raise MetricsUnreadable("its metrics are larger than 4 MiB")
        return parse_load(content.decode(errors="replace"))

    async def max_model_len(self, backend: Backend) -> int | None:
        # An engine with a key of its own guards the first of these, and not the second.
        for path, body in (("/v1/models", None), ("/tokenize", b'{"prompt":"a"}')):
            try:
                status, content = await self._ask(backend, path, body)
            except NoAnswer:
                return None
            if status == HTTPStatus.OK and content and (length := _max_model_len_in(content)):
                return length
        return None

    async def count_tokens(self, backend: Backend, path: str, body: bytes) -> bytes | None:
        status, content = await self._ask(backend, path, body, counts=True)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise NoAnswer
        return content if status == HTTPStatus.OK else None

    async def _ask(
        self, backend: Backend, path: str, body: bytes | None = None, counts: bool = False
    ) -> tuple[int, bytes | None]:
        """The content is None when it is too large."""
        seconds, max_bytes = _COUNT_LIMITS if counts else _POLL_LIMITS
        url, headers = backend.url(path), self.keys.for_engine(own_headers())
        try:
            return await fetch(
                self.session, url, seconds, body=body, headers=headers, max_bytes=max_bytes
            )
        except BROKEN as error:
            raise NoAnswer(refused=isinstance(error, aiohttp.ClientConnectorError)) from None


def _max_model_len_in(content: bytes) -> int | None:
    try:
        answer = json.loads(content)
        lengths = [entry.get("max_model_len") for entry in answer.get("data", [answer])]
    except (ValueError, RecursionError, AttributeError, TypeError):
        return None
    return max((n for n in lengths if type(n) is int and n > 0), default=None)
