"""The gateway's own requests to an engine: its load, its context, and token counts."""

import json
from http import HTTPStatus

import aiohttp

from ullage.api.units import MIB
from ullage.gateway.backends.backend import Backend
from ullage.gateway.http.client import BROKEN
from ullage.gateway.http.headers import own_headers
from ullage.gateway.http.keys import Keys
from ullage.process.responses import MAX_BODY_BYTES, fetch
from ullage.vllm.metrics import EngineLoad, MetricsUnreadable, parse_load

# Seconds and bytes. The response to a count lists every token.
_POLL_LIMITS = 3, MAX_BODY_BYTES
_COUNT_LIMITS = 10, 32 * MIB


class NoAnswer(Exception):
    """The engine is down. `refused` says that it took no connection."""

    def __init__(self, refused: bool = False) -> None:
        self.refused = refused


class Probes:
    def __init__(self, session: aiohttp.ClientSession, keys: Keys) -> None:
        self._session = session
        self._keys = keys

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
        url, headers = backend.url(path), self._keys.for_engine(own_headers())
        try:
            return await fetch(
                self._session, url, seconds, body=body, headers=headers, max_bytes=max_bytes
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
