"""Parses the server-sent events of one request into its record. Pure."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from ullage.loadtest.workload import Lengths

_LONGEST_EVENT_BYTES = 4 << 20
_FAILED_FINISHES = ("error", "abort")
_MALFORMED = (ValueError, TypeError, AttributeError, LookupError, OverflowError, RecursionError)
_decode = json.JSONDecoder().raw_decode

Outcome = Literal["answered", "refused", "failed"]


class BrokenStream(Exception):
    """The message is the server's own, or says what is wrong with the stream."""


@dataclass(slots=True, eq=False)
class RequestRecord:
    """The times and counts of one request. Times are those of `time.perf_counter`."""

    lengths: Lengths
    """As asked for."""
    sent_at: float
    first_token_at: float | None = None
    last_token_at: float | None = None
    units: int = 0
    """Tokens so far if `counts_tokens`, and otherwise the events that held some."""
    first_units: int = 0
    """Those that came at `first_token_at`."""
    counts_tokens: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    """This and the above are the server's counts."""
    ended_at: float | None = None
    outcome: Outcome | None = None
    status: int | None = None
    problem: str = ""
    retry_after_seconds: float | None = None


class StreamParser:
    """Runs for every token of every user, so it keeps counts and no history."""

    __slots__ = ("_request", "_rest", "done", "finished")

    def __init__(self, request: RequestRecord) -> None:
        self._request = request
        self._rest = b""
        self.finished = False
        """A choice has given its reason to end."""
        self.done = False

    def feed(self, data: bytes, now: float) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        if len(self._rest) > _LONGEST_EVENT_BYTES:
            raise BrokenStream("an event of the stream has no end")
        for line in lines:
            if line.startswith(b"data:"):
                self._take(line[5:].strip().decode(errors="replace"), now)

    def close(self, now: float) -> None:
        if self._rest.rstrip().endswith((b"[DONE]", b"}")):
            self.feed(b"\n", now)
        if not (self.done or self.finished):
            raise BrokenStream("the stream ended before its answer did")
        if not (self._request.units or self._request.output_tokens):
            raise BrokenStream("the answer held no token")

    def _take(self, payload: str, now: float) -> None:
        if payload == "[DONE]":
            self.done = True
        elif payload:
            try:
                self._read(_decode(payload)[0], now)
            except _MALFORMED:
                raise BrokenStream("the stream held an event that is no completion") from None

    def _read(self, event: dict[str, Any], now: float) -> None:
        request, choices = self._request, event.get("choices")
        if event.get("error") or not (choices or event.get("object") != "error"):
            raise BrokenStream(error_message(event))
        has_token = bool(choices) and self._read_choice(event["choices"][0])
        units = request.units + has_token
        if usage := event.get("usage"):
            request.input_tokens = max(0, int(usage.get("prompt_tokens") or 0)) or None
            request.output_tokens = max(0, int(usage.get("completion_tokens") or 0)) or None
            if has_token and not request.units and not self.finished:
                request.counts_tokens = request.output_tokens is not None
            if request.counts_tokens:
                units = request.output_tokens or units
        if units > request.units:
            request.units, request.last_token_at = units, now
            if request.first_token_at is None or request.first_token_at == now:
                request.first_token_at, request.first_units = now, units

    def _read_choice(self, choice: dict[str, Any]) -> bool:
        if reason := choice.get("finish_reason"):
            if reason in _FAILED_FINISHES:
                raise BrokenStream(f"the answer ended with the reason {reason}")
            self.finished = True
        delta = choice.get("delta")
        if not delta:
            return bool(choice.get("text"))
        return bool(
            delta.get("content")
            or delta.get("reasoning")
            or delta.get("reasoning_content")
            or delta.get("tool_calls")
        )


def error_message(body: object) -> str:
    """The message of an error in OpenAI's, vLLM's or FastAPI's shape."""
    while isinstance(body, dict):
        inner = body.get("error") or body.get("message") or body.get("detail")
        if not inner:
            break
        body = inner
    return body if isinstance(body, str) else json.dumps(body)
