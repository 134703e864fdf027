"""Which headers cross the gateway, and those that it adds."""

import re
from collections.abc import Iterator
from itertools import count
from secrets import token_hex

from aiohttp import hdrs
from multidict import CIMultiDict, CIMultiDictProxy, istr

REQUEST_ID = istr("X-Request-Id")
API_KEY = istr("X-Api-Key")
OVERFLOW = istr("X-Ullage-Overflow")
MAX_OUTPUT_TOKENS = istr("X-Ullage-Max-Output-Tokens")
JSON = "application/json"

Headers = CIMultiDict[str]
Received = CIMultiDictProxy[str]

_ONE_HOP = (
    hdrs.CONTENT_LENGTH,
    hdrs.KEEP_ALIVE,
    hdrs.PROXY_AUTHENTICATE,
    hdrs.PROXY_AUTHORIZATION,
    istr("Proxy-Connection"),
    hdrs.TE,
    hdrs.TRAILER,
    hdrs.TRANSFER_ENCODING,
    hdrs.UPGRADE,
)
_NOT_FOR_ENGINE = (*_ONE_HOP, hdrs.HOST, hdrs.EXPECT)
_SANE_ID = re.compile(r"[-\w.:/+=@]{1,128}", re.ASCII)
_READABLE_IN_BROWSERS = ", ".join((REQUEST_ID, hdrs.RETRY_AFTER, OVERFLOW, MAX_OUTPUT_TOKENS))


def _new_ids() -> Iterator[str]:
    process = token_hex(10)
    return (f"{process}{number:012x}" for number in count())


_ids = _new_ids()


def request_id(received: Received) -> str:
    given = received.get(REQUEST_ID)
    return given if given and _SANE_ID.fullmatch(given) else next(_ids)


def offered_keys(received: Received) -> list[str]:
    scheme, _, key = received.get(hdrs.AUTHORIZATION, "").partition(" ")
    keys = [key.strip()] if scheme.lower() == "bearer" else []
    return [*keys, received[API_KEY]] if API_KEY in received else keys


def for_engine(received: Received, request_id: str) -> Headers:
    headers = _passed_on(received, _NOT_FOR_ENGINE)
    # A compressed answer could not be counted, nor ended with an error event.
    headers[hdrs.ACCEPT_ENCODING] = "identity"
    headers[REQUEST_ID] = request_id
    headers.setdefault(hdrs.CONTENT_TYPE, JSON)
    return headers


def for_client(received: Received) -> Headers:
    return _passed_on(received, _ONE_HOP)


def for_browser(received: Received) -> dict[istr, str]:
    """Lets a page read an answer that no engine gave, and so no engine marked."""
    if hdrs.ORIGIN not in received:
        return {}
    return {
        hdrs.ACCESS_CONTROL_ALLOW_ORIGIN: "*",
        hdrs.ACCESS_CONTROL_EXPOSE_HEADERS: _READABLE_IN_BROWSERS,
    }


def _passed_on(received: Received, dropped: tuple[istr, ...]) -> Headers:
    headers = received.copy()
    for listed in headers.popall(hdrs.CONNECTION, ()):
        for name in listed.split(","):
            headers.popall(name.strip(), None)
    for name in dropped:
        headers.popall(name, None)
    return headers
