"""Known log messages. A match is quoted as evidence, so no pattern may match free text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Meaning = TypeVar("Meaning")
Meaning_co = TypeVar("Meaning_co", covariant=True)

_NUMBER = r"-?[0-9]{1,12}(?:\.[0-9]{1,20})?"


@dataclass(frozen=True)
class LogPattern(Generic[Meaning_co]):
    """A log message, and the start-up step, event or fault that it means."""

    meaning: Meaning_co
    needle: str
    """In lower case. Only lines that hold it are read, so patterns share needles where they can."""
    regex: re.Pattern[str]


def patterns(meaning: Meaning, needle: str, *regexes: str) -> Sequence[LogPattern[Meaning]]:
    """In a regex, `<n>` stands for a number."""
    return [LogPattern(meaning, needle, re.compile(r.replace("<n>", _NUMBER))) for r in regexes]


def first_match(
    table: Iterable[LogPattern[Meaning]], line: str
) -> tuple[Meaning, re.Match[str]] | None:
    lowered = line.lower()
    for pattern in table:
        if pattern.needle in lowered and (match := pattern.regex.search(line)):
            return pattern.meaning, match
    return None
