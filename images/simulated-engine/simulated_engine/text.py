"""A stand-in for the tokenizer, the chat template and the model's words."""

import json
import re
import zlib
from collections.abc import Iterable

_VOCABULARY_SIZE = 49_152
# Short words are one token, so English comes to about four characters a token.
_TOKEN = re.compile(r" ?[A-Za-z]{1,7}| ?[^\sA-Za-z]|\s+")
_ANSWER = _TOKEN.findall(" This answer comes from a simulated engine, and no model wrote it.")


def tokenize(text: str) -> list[int]:
    pieces = _TOKEN.findall(text)
    return [zlib.crc32(piece.encode(errors="replace")) % _VOCABULARY_SIZE for piece in pieces]


def chat_prompt(
    messages: Iterable[tuple[str, str]], tools: list[object], *, opens_answer: bool
) -> str:
    turns = [("tools", json.dumps(tools)), *messages] if tools else messages
    opening = "<assistant\n" if opens_answer else ""
    return "".join(f"<{role}\n{content}>\n" for role, content in turns) + opening


def answer_piece(position: int) -> str:
    piece: str = _ANSWER[position % len(_ANSWER)]
    return piece if position else piece.lstrip()
