"""What the answers of all routes have in common."""

import json
from typing import NamedTuple, Protocol

from simulated_engine.engine import Choice, Token
from simulated_engine.requests import Json
from simulated_engine.text import answer_piece

encode = json.JSONEncoder(separators=(",", ":")).encode


class Origin(NamedTuple):
    model: str
    version: str
    request_id: str
    created: int


class Reply(Protocol):
    def whole(self, last: Token) -> Json: ...

    def opening(self) -> str:
        """The events that go out while the request may still be queued."""

    def events(self, token: Token) -> str: ...

    def closing(self, last: Token) -> str: ...


def piece_of(token: Token) -> str:
    """The end-of-sequence token counts in the usage but has no text."""
    return "" if token.finish_reason == "stop" else answer_piece(token.position)


def text_of(choice: Choice) -> str:
    spoken_tokens = choice.output_tokens - (choice.finish_reason == "stop")
    return "".join(map(answer_piece, range(spoken_tokens)))


def named_event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {encode({'type': kind, **fields})}\n\n"
