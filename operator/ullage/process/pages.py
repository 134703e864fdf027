"""Reads an answer from a program that Ullage does not control."""

import aiohttp

from ullage.api.units import MIB

LARGEST_PAGE_BYTES = 4 * MIB


async def read_page(
    reply: aiohttp.ClientResponse, largest_bytes: int = LARGEST_PAGE_BYTES
) -> bytes | None:
    """None when it is too large."""
    page = bytearray()
    async for part in reply.content.iter_any():
        page += part
        if len(page) > largest_bytes:
            return None
    return bytes(page)
