"""A wording to look for. What it matches is quoted as evidence, so none matches free text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Meaning = TypeVar("Meaning")
Meaning_co = TypeVar("Meaning_co", covariant=True)

_NUMBER = r"-?[0-9]{1,12}(?:\.[0-9]{1,20})?"


@dataclass(frozen=True)
class Sign(Generic[Meaning_co]):
    meaning: Meaning_co
    needle: str
    """In lower case. Only lines that hold it are read, so signs share needles where they can."""
    pattern: re.Pattern[str]


def signs(meaning: Meaning, needle: str, *wordings: str) -> Sequence[Sign[Meaning]]:
    """In a wording, `<n>` stands for a number."""
    return [Sign(meaning, needle, re.compile(text.replace("<n>", _NUMBER))) for text in wordings]


def first_sign(table: Iterable[Sign[Meaning]], line: str) -> tuple[Meaning, re.Match[str]] | None:
    lowered = line.lower()
    for sign in table:
        if sign.needle in lowered and (match := sign.pattern.search(line)):
            return sign.meaning, match
    return None
