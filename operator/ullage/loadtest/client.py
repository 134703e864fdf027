"""Requests to an OpenAI-compatible server."""

import asyncio
import json
import math
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import aiohttp

from ullage.api.base import Json
from ullage.loadtest.stream import BrokenStream, Outcome, RequestRecord, StreamParser, error_message
from ullage.process.responses import fetch, read_body

_REFUSALS = (429, 503)
_LONGEST_PROBLEM = 200
_LOOKUP_SECONDS = 20


@dataclass(frozen=True)
class RequestFormat:
    """The route and the fields that a server takes."""

    chat: bool = True
    fixes_length: bool = True
    stream_options: tuple[str, ...] = ("include_usage", "continuous_usage_stats")
    limit_field: str = "max_tokens"

    @property
    def path(self) -> str:
        return "/v1/chat/completions" if self.chat else "/v1/completions"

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


def describe_failure(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed: {error.os_error}"
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.errno or 0
        return f"cannot connect: {os.strerror(number) if number > 0 else error.strerror}"
    if isinstance(error, aiohttp.ClientResponseError):
        return "the answer is not HTTP"
    return "no answer in time" if isinstance(error, TimeoutError) else "the connection broke"


class OpenAIClient:
    """Sends streaming completions. `Preflight` finds the `model` and `format` to send them with."""

    def __init__(self, root_url: str, model: str, key: str | None, stall_seconds: float) -> None:
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            # A compressed stream arrives in lumps, and a sticky cookie would pin every user.
            headers={"Accept-Encoding": "identity", **bearer(key)},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._root_url, self._key, self._stall_seconds = root_url, key, stall_seconds
        self.model, self.format = model, RequestFormat()
        self.sent_requests = 0

    async def aclose(self) -> None:
        await self._http.close()

    async def look_up(self, path: str, query: Json | None = None) -> Json:
        """Empty when the server does not offer it."""
        url, seconds = self._root_url + path, min(_LOOKUP_SECONDS, self._stall_seconds)
        data = json.dumps(query).encode() if query else None
        headers = {"Content-Type": "application/json"} if query else None
        with suppress(aiohttp.ClientError, OSError, ValueError, RecursionError):
            status, body = await fetch(self._http, url, seconds, body=data, headers=headers)
            if status == 200 and body and isinstance(found := json.loads(body), dict):
                return found
        return {}

    async def send(self, request: RequestRecord, prompt: str) -> None:
        """Fills in the record as the answer streams. A failure is its outcome, and not raised."""
        url = self._root_url + self.format.path
        body = self.format.request(self.model, prompt, request.lengths.output_tokens)
        self.sent_requests += 1
        outcome: Outcome = "failed"
        deadline = asyncio.timeout(None)
        watchdog = asyncio.create_task(self._expire_on_stall(request, deadline))
        try:
            async with deadline, self._http.post(url, json=body, allow_redirects=False) as response:
                outcome, problem = await self._receive(request, response)
        except BrokenStream as broken:
            problem = str(broken)
        except TimeoutError:
            problem = f"no token for {self._stall_seconds:g} s"
        except (aiohttp.ClientError, OSError) as error:
            problem = describe_failure(error)
        finally:
            watchdog.cancel()
        if self._key:
            problem = problem.replace(self._key, "[key]")
        request.problem = " ".join(problem.split())[:_LONGEST_PROBLEM]
        request.outcome, request.ended_at = outcome, time.perf_counter()

    async def _receive(
        self, request: RequestRecord, response: aiohttp.ClientResponse
    ) -> tuple[Outcome, str]:
        request.status = response.status
        if response.status != 200:
            request.retry_after_seconds = _wait_seconds(response.headers.get("Retry-After", ""))
            message = (await read_body(response) or b"").decode(errors="replace")
            with suppress(ValueError, RecursionError):
                message = error_message(json.loads(message))
            problem = f"{response.status} {message.strip() or response.reason}"
            return "refused" if response.status in _REFUSALS else "failed", problem
        if "X-Ullage-Overflow" in response.headers:
            return "refused", "sent on to the gateway's overflow endpoint"
        parser, read, clock = StreamParser(request), response.content.readany, time.perf_counter
        while not parser.done and (data := await read()):
            parser.feed(data, clock())
        if response.content_type in ("application/json", "text/html") and not request.units:
            return "failed", f"the answer is {response.content_type}, and not a stream"
        parser.close(clock())
        # Reading to the end keeps the connection for the next request.
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(0.05):
                await read()
        return "answered", ""

    async def _expire_on_stall(self, request: RequestRecord, deadline: asyncio.Timeout) -> None:
        """One timer a request and none a token. A server's keep-alive comments do not reset it."""
        silent_seconds = 0.0
        while silent_seconds < self._stall_seconds:
            await asyncio.sleep(self._stall_seconds - silent_seconds + 0.001)
            silent_seconds = time.perf_counter() - (request.last_token_at or request.sent_at)
        deadline.reschedule(0)


def _wait_seconds(header: str) -> float | None:
    """Retry-After holds seconds or a date."""
    with suppress(ValueError):
        return max(0, float(header)) if math.isfinite(float(header)) else None
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
