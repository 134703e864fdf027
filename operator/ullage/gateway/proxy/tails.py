"""What the last bytes of a response tell, so that the rest need not be parsed."""

import json
import re
from typing import NamedTuple

from ullage.gateway.http.routes import Route

TAIL_BYTES = 4096

_DONE = re.compile(rb"data: ?\[DONE\]")
_ERROR_EVENT = re.compile(
    rb'^(data: ?\{"(error": ?\{|type": ?"error")|event: ?(error|response\.failed)\b)', re.MULTILINE
)
_USAGE = re.compile(rb'"usage": ?(?=\{)')
# Anthropic's input_tokens leaves out what the cache held.
_PROMPT_FIELDS = (
    "prompt_tokens",
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)
_OUTPUT_FIELDS = ("completion_tokens", "output_tokens")
_DECODER = json.JSONDecoder()


class TokenUsage(NamedTuple):
    prompt_tokens: int
    output_tokens: int


def ends_stream(route: Route, tail: bytes) -> bool:
    """Whether the last event is one after which a client expects no more."""
    before, _, last_line = tail.rstrip().rpartition(b"\n")
    # A comment is no event. Servers and proxies send them to keep a connection open.
    while before and last_line.startswith(b":"):
        before, _, last_line = before.rstrip().rpartition(b"\n")
    if _DONE.fullmatch(last_line):
        return True
    if not (route.closing_types and tail.endswith((b"\n\n", b"\r\n\r\n"))):
        return False
    return re.search(rb'"type": ?"(%b)"' % route.closing_types, last_line) is not None


def reports_error(tail: bytes) -> bool:
    """An engine that fails in mid-stream says so in an event, and then closes as usual."""
    return b"error" in tail and _ERROR_EVENT.search(tail) is not None


def read_usage(route: Route, tail: bytes) -> TokenUsage | None:
    """The engine's last count in `tail`. Generated text cannot pose as one: it is escaped."""
    start = tail.rfind(b'"usage":') if route.takes_cache else -1
    found = _USAGE.match(tail, start) if start >= 0 else None
    if not found:
        return None
    try:
        usage, _ = _DECODER.raw_decode(tail[found.end() :].decode("latin-1"))
    except (ValueError, RecursionError):
        return None
    counts = {name: n for name, n in usage.items() if type(n) is int and 0 <= n < 2**32}
    prompt_tokens = sum(counts.get(name, 0) for name in _PROMPT_FIELDS)
    output_tokens = sum(counts.get(name, 0) for name in _OUTPUT_FIELDS)
    return TokenUsage(prompt_tokens, output_tokens) if prompt_tokens else None
