"""Matching known log messages, and what else of a line may be quoted.

A match is quoted as evidence, so no pattern may match free text, which could be a user's.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import TypeVar

Meaning = TypeVar("Meaning")
Patterns = dict[tuple[Meaning, str], list[str]]
"""Regexes, by what they mean and by a needle in lower case. In a regex, `<n>` is a number.

Only lines that hold a needle are read, so patterns share needles where they can.
"""

_NUMBER = r"-?[0-9]{1,12}(?:\.[0-9]{1,20})?"
_USER_TEXT = re.compile(
    r"Received request|Generated response|Generated text|input_value=|non-default args"
    r"""|\b(?:[Pp]rompts?|content|messages|inputs?|output|text|body)\\?["']?(?::\s?|=)\\?["'\[{b]"""
)
_PLAIN_WORDS = re.compile(
    r"(?: (?:[A-Za-z][a-z]{0,15}(?:[_-][a-z]{1,15}){0,3}|[A-Z]{2,6}|\(?[0-9]{1,6}\)?)[.,]?(?!\S))"
    r"{0,24}"
)
_BEFORE_A_SECRET = re.compile(r"key|token|secret|passw|bearer|credential|auth|hf_|sk-", re.I)


def matches(table: Patterns[Meaning], line: str) -> Iterator[tuple[Meaning, re.Match[str]]]:
    lowered = line.lower()
    for (meaning, needle), regexes in table.items():
        if needle in lowered:
            yield from ((meaning, match) for r in regexes if (match := _compile(r).search(line)))


def first_match(table: Patterns[Meaning], line: str) -> tuple[Meaning, re.Match[str]] | None:
    return next(matches(table, line), None)


@cache
def _compile(regex: str) -> re.Pattern[str]:
    return re.compile(regex.replace("<n>", _NUMBER))


def without_user_text(text: str) -> str:
    """The text up to where it starts to repeat a request, an answer or the engine's arguments."""
    match = _USER_TEXT.search(text)
    return text[: match.end()] if match else text


def quotable_start(message: str) -> str:
    """The first words of a message, up to anything quoted, coded or named as a secret."""
    match = _PLAIN_WORDS.match(message)
    words = match[0] if match else ""
    secret = _BEFORE_A_SECRET.search(words)
    return words[: words.rfind(" ", 0, secret.start())] if secret else words
