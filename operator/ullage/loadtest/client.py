"""Requests to an OpenAI-compatible server."""

import asyncio
import json
import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import aiohttp

from ullage.api.base import Json
from ullage.loadtest.flight import BrokenStream, Flight, Outcome, StreamReader, error_words

_REFUSALS = (429, 503)
_LONGEST_PROBLEM = 200
_LARGEST_PAGE_BYTES = 8 << 20
_LOOKUP_SECONDS = 20


@dataclass(frozen=True)
class Dialect:
    """The route and the fields that a server takes."""

    chat: bool = True
    fixes_length: bool = True
    stream_options: tuple[str, ...] = ("include_usage", "continuous_usage_stats")
    limit_field: str = "max_tokens"

    @property
    def path(self) -> str:
        return "/chat/completions" if self.chat else "/completions"

    def prompt(self, model: str, text: str) -> Json:
        if self.chat:
            return {"model": model, "messages": [{"role": "user", "content": text}]}
        return {"model": model, "prompt": text}

    def request(self, model: str, text: str, output_tokens: int) -> Json:
        body = self.prompt(model, text) | {"stream": True, self.limit_field: output_tokens}
        if self.fixes_length:
            body |= {"ignore_eos": True, "min_tokens": output_tokens}
        if self.stream_options:
            body["stream_options"] = dict.fromkeys(self.stream_options, True)
        return body


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


async def read_page(reply: aiohttp.ClientResponse) -> str:
    page = bytearray()
    while len(page) < _LARGEST_PAGE_BYTES and (data := await reply.content.readany()):
        page += data
    return page.decode(errors="replace")


def failure_words(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed: {error.os_error}"
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.errno or 0
        return f"cannot connect: {os.strerror(number) if number > 0 else error.strerror}"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the answer is not HTTP"
    return "no answer in time" if isinstance(error, TimeoutError) else "the connection broke"


class Client:
    def __init__(self, http: aiohttp.ClientSession, key: str | None, stall_seconds: float) -> None:
        self._http = http
        self._key = key
        self.stall_seconds = stall_seconds
        self.sent_requests = 0

    @classmethod
    @asynccontextmanager
    async def open(cls, key: str | None, stall_seconds: float) -> AsyncIterator["Client"]:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            # A compressed stream arrives in lumps, and a sticky cookie would pin every user.
            headers={"Accept-Encoding": "identity", **bearer(key)},
            cookie_jar=aiohttp.DummyCookieJar(),
        ) as http:
            yield cls(http, key, stall_seconds)

    async def look_up(self, url: str, body: Json | None = None) -> Json:
        """Empty when the server does not offer it."""
        with suppress(aiohttp.ClientError, OSError, ValueError, RecursionError):
            async with (
                asyncio.timeout(min(_LOOKUP_SECONDS, self.stall_seconds)),
                self._http.request(
                    "POST" if body else "GET", url, json=body, allow_redirects=False
                ) as reply,
            ):
                found = json.loads(await read_page(reply))
                if reply.status == 200 and isinstance(found, dict):
                    return found
        return {}

    async def fly(self, flight: Flight, url: str, body: Json) -> None:
        """Fills in the flight as its answer streams. A failure is its outcome, and not raised."""
        self.sent_requests += 1
        outcome: Outcome = "failed"
        reader = StreamReader(flight)
        try:
            async with (
                self._unless_stalled(flight),
                self._http.post(url, json=body, allow_redirects=False) as reply,
            ):
                outcome, problem = await self._receive(flight, reader, reply)
        except BrokenStream as broken:
            problem = str(broken)
        except TimeoutError:
            problem = f"no token for {self.stall_seconds:g} s"
        except (aiohttp.ClientError, OSError) as error:
            problem = failure_words(error)
        if self._key:
            problem = problem.replace(self._key, "[key]")
        flight.problem = " ".join(problem.split())[:_LONGEST_PROBLEM]
        flight.outcome, flight.ended_at = outcome, time.perf_counter()

    async def _receive(
        self, flight: Flight, reader: StreamReader, reply: aiohttp.ClientResponse
    ) -> tuple[Outcome, str]:
        flight.status = reply.status
        if reply.status != 200:
            flight.retry_after_seconds = retry_after_seconds(reply.headers.get("Retry-After", ""))
            words = await read_page(reply)
            with suppress(ValueError, RecursionError):
                words = error_words(json.loads(words))
            problem = f"{reply.status} {words.strip() or reply.reason}"
            return "refused" if reply.status in _REFUSALS else "failed", problem
        if "X-Ullage-Overflow" in reply.headers:
            return "refused", "sent on to the gateway's overflow endpoint"
        read, clock = reply.content.readany, time.perf_counter
        while not reader.done and (data := await read()):
            reader.feed(data, clock())
        if reply.content_type in ("application/json", "text/html") and not flight.units:
            return "failed", f"the answer is {reply.content_type}, and not a stream"
        reader.close(clock())
        # Reading to the end keeps the connection for the next request.
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(0.05):
                await read()
        return "answered", ""

    @asynccontextmanager
    async def _unless_stalled(self, flight: Flight) -> AsyncIterator[None]:
        """One timer a request and none a token. A server's keep-alive comments do not reset it."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            silent_seconds = time.perf_counter() - (flight.last_token_at or flight.sent_at)
            if silent_seconds >= self.stall_seconds:
                deadline.reschedule(loop.time())
            else:
                timer = loop.call_later(self.stall_seconds - silent_seconds + 0.001, check)

        async with asyncio.timeout(None) as deadline:
            timer = loop.call_later(self.stall_seconds, check)
            try:
                yield
            finally:
                timer.cancel()


def retry_after_seconds(header: str) -> float | None:
    """The header holds seconds or a date."""
    with suppress(ValueError):
        return max(0, float(header)) if math.isfinite(float(header)) else None
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
