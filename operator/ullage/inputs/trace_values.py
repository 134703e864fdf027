"""Times and counts, as traces spell them."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,.'\u2019 \u00a0\u202f])\d{3}((?P=mark)\d{3})*")
_GROUPED_WITH_FRACTION = re.compile(rf"(?P<whole>{_GROUPED.pattern})(?!(?P=mark))[.,](?P<part>\d+)")
_MOST_TOKENS = 10**9
# A number from this size on is a moment since 1970, and its size tells its unit.
_UNITS_A_SECOND_FROM = ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3), (1e9, 1.0))
_CLOCK = re.compile(
    r"(?P<date>.*?)[\sT,]*(?<!\d)(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d([.,]\d+)?))?"
    r"\s*(?P<half>[AP]M)?\s*(Z|UTC|GMT)?(?P<offset>[+-]\d\d(:?\d\d)?)?",
    re.IGNORECASE,
)
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y", "%d %b %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_WRITE_TIMES = "Write every time as 2024-05-31 14:00:00.5, or every one as a number of seconds."


class BadValue(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line
        self.problem = problem


def read_count(line: int, text: str, what: str) -> int:
    """Tokens are whole, so a mark before three digits groups thousands."""
    number = _number(re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text)
    if number is not None and number.is_integer() and 0 <= number <= _MOST_TOKENS:
        return int(number)
    raise BadValue(line, f"has {_shown(text)} for {what}. Write a whole number, 0 or more.")


def read_prefix(line: int, value: object) -> tuple[int, ...]:
    """A list, or in a table its text."""
    words = re.findall(r"[^\s,;\[\]'\"]+", "" if value is None else str(value))
    try:
        return tuple(int(word.removesuffix(".0")) for word in words)
    except ValueError:
        raise BadValue(line, "has hash_ids that are not a list of whole numbers.") from None


def read_times(cells: Sequence[tuple[int, str]], in_milliseconds: bool) -> list[float]:
    """Seconds from any origin, for (line, text) pairs. One spelling holds for all of them."""
    if _number(cells[0][1]) is not None:
        return _read_numbers(cells, in_milliseconds)
    readings, failures = [], []
    for formats in (_DAY_FIRST, _MONTH_FIRST):
        days: dict[str, float] = {}
        try:
            seconds = [_read_moment(*cell, _PLAIN_DATES + formats, days) for cell in cells]
            readings.append([round(each - seconds[0], 6) for each in seconds])
        except BadValue as failure:
            failures.append(failure)
    if not readings:
        raise max(failures, key=lambda failure: failure.line)
    for (line, text), one, other in zip(cells, readings[0], readings[-1], strict=True):
        if one != other:
            raise BadValue(line, f"has {_shown(text)}: day or month first? {_WRITE_TIMES}")
    return readings[0]


def _read_numbers(cells: Sequence[tuple[int, str]], in_milliseconds: bool) -> list[float]:
    with_comma = [(line, text) for line, text in cells if "," in text]
    if with_comma and all(_GROUPED.fullmatch(text) for _, text in with_comma):
        line, text = with_comma[0]
        raise BadValue(
            line, f"has {_shown(text)}: thousands or a fraction? Write it without a comma."
        )
    numbers = []
    for line, text in cells:
        if (number := _number(text)) is None:
            raise _bad_time(line, text)
        numbers.append(number)
    first = min(numbers)
    stated = 1e3 if in_milliseconds else 1.0
    units = next((units for least, units in _UNITS_A_SECOND_FROM if first >= least), stated)
    return [(number - first) / units for number in numbers]


def _number(text: str) -> float | None:
    if grouped := _GROUPED_WITH_FRACTION.fullmatch(text):
        text = f"{grouped['whole'].replace(grouped['mark'], '')}.{grouped['part']}"
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _read_moment(line: int, text: str, formats: tuple[str, ...], days: dict[str, float]) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        pass
    else:
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    clock = _CLOCK.fullmatch(text[:100])
    if not clock:
        raise _bad_time(line, text)
    date = clock["date"]
    if date not in days:
        days[date] = _read_day(line, text, date, formats)
    hour, minute = int(clock["hour"]), int(clock["minute"])
    second = float((clock["second"] or "0").replace(",", "."))
    if hour > 23 or minute > 59 or second >= 61:
        raise _bad_time(line, text)
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"].upper() == "PM")
    offset = datetime.fromisoformat(f"1970-01-01T00:00{clock['offset'] or 'Z'}").timestamp()
    return days[date] + hour * 3600 + minute * 60 + second + offset


def _read_day(line: int, text: str, date: str, formats: tuple[str, ...]) -> float:
    if not date:
        return 0.0
    words = " ".join(re.findall(r"[^\W_]+", date))
    for each in formats:
        try:
            return datetime.strptime(words, each).replace(tzinfo=UTC).timestamp()
        except ValueError:
            continue
    raise _bad_time(line, text)


def _bad_time(line: int, text: str) -> BadValue:
    return BadValue(line, f"has {_shown(text)} for the time. {_WRITE_TIMES}")


def _shown(text: str) -> str:
    return ascii(text[:40]) if text else "nothing"
