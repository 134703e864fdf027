"""HTTP requests to programs that Ullage does not control, such as an engine in the user's image.

Such a program may neither redirect the caller nor fill its memory.
"""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus

import aiohttp
from yarl import URL

from ullage.api.units import MIB

MAX_BODY_BYTES = 4 * MIB


class BadResponse(Exception):
    """The message says what is wrong, and quotes nothing that the server sent."""


async def read_body(
    response: aiohttp.ClientResponse, max_bytes: int = MAX_BODY_BYTES
) -> bytes | None:
    """None when it is too large."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > max_bytes:
            return None
    return bytes(body)


async def fetch(
    session: aiohttp.ClientSession,
    url: str | URL,
    timeout_seconds: float,
    *,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    max_bytes: int = MAX_BODY_BYTES,
) -> tuple[int, bytes | None]:
    """A GET, or a POST of `body`. Returns the status, and the body unless it is too large.

    Raises TimeoutError and aiohttp's errors.
    """
    method = "POST" if body else "GET"
    async with (
        asyncio.timeout(timeout_seconds),
        session.request(method, url, data=body, headers=headers, allow_redirects=False) as response,
    ):
        return response.status, await read_body(response, max_bytes)


async def fetch_text(session: aiohttp.ClientSession, url: URL, timeout_seconds: float) -> str:
    """The body of a 200. Raises BadResponse for any other answer, and what `fetch` raises."""
    status, body = await fetch(session, url, timeout_seconds)
    if status != HTTPStatus.OK:
        raise BadResponse(f"{url.path} answered {status}")
    if body is None:
        raise BadResponse(f"{url.path} is larger than {MAX_BODY_BYTES // MIB} MiB")
    return body.decode(errors="replace")
