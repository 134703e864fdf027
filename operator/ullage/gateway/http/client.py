"""The HTTP client for engines and the overflow endpoint."""

import ssl

import aiohttp
from aiohttp import hdrs
from aiohttp.http import HttpProcessingError

from ullage.gateway.http.listener import READ_BUFFER_BYTES

BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)
UNREACHABLE = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)

# vLLM closes an idle connection after 5 s, and a request sent at that moment would be lost.
_KEEP_ALIVE_SECONDS = 4
_CONNECT_SECONDS = 5


def client_session(tls: ssl.SSLContext) -> aiohttp.ClientSession:
    """It adds no header, keeps no cookie, decompresses nothing and uses no HTTP proxy."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=tls),
        # The watchdog bounds the rest, without a timer for each request or each read.
        timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=(hdrs.ACCEPT, hdrs.USER_AGENT),
        auto_decompress=False,
        read_bufsize=READ_BUFFER_BYTES,
    )
