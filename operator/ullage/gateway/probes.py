"""The gateway's own questions to an engine. Answers are bounded, and redirects not followed."""

import json
from http import HTTPStatus

import aiohttp
from aiohttp import hdrs

from ullage.api.units import MIB
from ullage.gateway.headers import JSON
from ullage.gateway.keys import OwnKey
from ullage.gateway.replica import Replica
from ullage.process.pages import LARGEST_PAGE_BYTES, read_page
from ullage.vllm.metrics import EngineLoad, MetricsUnreadable, parse_load

_POLL_TIMEOUT = aiohttp.ClientTimeout(total=3)
_TOKENIZE_TIMEOUT = aiohttp.ClientTimeout(total=10)
_LARGEST_TOKEN_LIST_BYTES = 32 * MIB


class NoAnswer(Exception):
    def __init__(self, refused: bool = False) -> None:
        self.refused = refused


class Probes:
    def __init__(self, session: aiohttp.ClientSession, key: OwnKey | None) -> None:
        self._session = session
        self._key = key

    async def load(self, replica: Replica) -> EngineLoad:
        """Raises NoAnswer when it is down, and MetricsUnreadable when it only gives no load."""
        status, page = await self._ask(replica, "/metrics")
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR and not await self._healthy(replica):
            raise NoAnswer
        if status != HTTPStatus.OK:
            raise MetricsUnreadable(f"its /metrics answers {status}")
        if page is None:
            raise MetricsUnreadable("its metrics are larger than 4 MiB")
        return parse_load(page.decode(errors="replace"))

    async def max_model_len(self, replica: Replica) -> int | None:
        # An engine with a key of its own guards the first of these, and not the second.
        for path, body in (("/v1/models", None), ("/tokenize", b'{"prompt":"a"}')):
            try:
                status, page = await self._ask(replica, path, body)
            except NoAnswer:
                return None
            if status == HTTPStatus.OK and page and (length := _max_model_len_in(page)):
                return length
        return None

    async def count(self, replica: Replica, path: str, body: bytes) -> bytes | None:
        status, page = await self._ask(
            replica, path, body, _TOKENIZE_TIMEOUT, _LARGEST_TOKEN_LIST_BYTES
        )
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise NoAnswer
        return page if status == HTTPStatus.OK else None

    async def _healthy(self, replica: Replica) -> bool:
        status, _ = await self._ask(replica, "/health")
        return status == HTTPStatus.OK

    async def _ask(
        self,
        replica: Replica,
        path: str,
        body: bytes | None = None,
        patience: aiohttp.ClientTimeout = _POLL_TIMEOUT,
        largest_bytes: int = LARGEST_PAGE_BYTES,
    ) -> tuple[int, bytes | None]:
        """The page is None when it is too large."""
        headers = {hdrs.ACCEPT_ENCODING: "identity", hdrs.CONTENT_TYPE: JSON}
        if self._key and self._key.authorization:
            headers[hdrs.AUTHORIZATION] = self._key.authorization
        try:
            async with self._session.request(
                hdrs.METH_POST if body else hdrs.METH_GET,
                replica.url(path),
                data=body,
                headers=headers,
                timeout=patience,
                allow_redirects=False,
            ) as reply:
                return reply.status, await read_page(reply, largest_bytes)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise NoAnswer(refused=isinstance(error, aiohttp.ClientConnectorError)) from None


def _max_model_len_in(page: bytes) -> int | None:
    try:
        answer = json.loads(page)
        lengths = [entry.get("max_model_len") for entry in answer.get("data", [answer])]
    except (ValueError, RecursionError, AttributeError, TypeError):
        return None
    return max((n for n in lengths if type(n) is int and n > 0), default=None)
