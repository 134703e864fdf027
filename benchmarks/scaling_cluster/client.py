"""Sends requests at their times, whether or not earlier ones were answered."""

import asyncio
import json
import random
import time
from collections.abc import Sequence
from string import ascii_lowercase

import aiohttp

from ullage.simulation.request import Refused, Request, Served

FAILED = "failed"

_TIMEOUT_SECONDS = 120
_TEMPLATE_TOKENS = 9


async def send_trace(
    url: str, model: str, requests: Sequence[Request], started_at: float
) -> list[Served | Refused]:
    """Times in the results count from `started_at`, a reading of the monotonic clock."""

    async def send(request: Request) -> Served | Refused:
        await asyncio.sleep(started_at + request.arrival_seconds - time.monotonic())
        try:
            async with session.post("/v1/chat/completions", json=_body(model, request)) as answer:
                return await _read(answer, request, started_at)
        except (aiohttp.ClientError, TimeoutError) as error:
            return Refused(request, f"{FAILED}: {type(error).__name__}")

    # A Service balances connections, so each request gets its own.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    timeout = aiohttp.ClientTimeout(_TIMEOUT_SECONDS)
    async with aiohttp.ClientSession(url, connector=connector, timeout=timeout) as session:
        return await asyncio.gather(*map(send, requests))


def _body(model: str, request: Request) -> dict[str, object]:
    """One token a word, no shared prefix, and no max_tokens that would tell the answer's length."""
    words = request.prompt_tokens - _TEMPLATE_TOKENS
    prompt = " ".join("".join(random.choices(ascii_lowercase, k=3)) for _ in range(words))
    return {
        "model": model,
        "messages": [{"role": "user", "content": prompt}],
        "min_tokens": request.output_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


async def _read(
    answer: aiohttp.ClientResponse, request: Request, started_at: float
) -> Served | Refused:
    if answer.status == 429:
        return Refused(request, (await answer.json())["error"]["code"])
    if answer.status != 200:
        return Refused(request, f"{FAILED}: status {answer.status}")
    first_token_at, last_event = None, b"{}"
    async for line in answer.content:
        if line.startswith(b"data: {"):
            first_token_at = first_token_at or time.monotonic()
            last_event = line.removeprefix(b"data: ")
    usage = json.loads(last_event).get("usage") or {}
    tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if first_token_at is None or tokens != (request.prompt_tokens, request.output_tokens):
        return Refused(request, f"{FAILED}: other token counts than were asked for")
    return Served(request, first_token_at - started_at, time.monotonic() - started_at)
