"""A trace's times, which are numbers or dates, as seconds from any origin."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import accumulate, pairwise

from dateutil import parser

from ullage.inputs.files import LineError, quoted
from ullage.inputs.tables import read_number

Cells = Sequence[tuple[int, str]]
"""The line and the text of each time."""
TIME_OF_DAY = re.compile(r"\d\d?:[\d:.,]+\s*([AP]M)?\s*(Z|UTC|[+-][\d:]+)?", re.IGNORECASE)
OPENS_AS_DATE = re.compile(
    r"(\d{4}[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-]\d\d(\d\d)?)(?!\.?\d)"
    r"|.{4,30}\d[\s,.:@_T]+\d\d?:\d\d"
)

_DAY_SECONDS = 86_400
_SECONDS_BY_UNIT = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "days": _DAY_SECONDS}
_UNIT_BY_DIGITS_SINCE_1970 = {10: "s", 13: "ms", 16: "us", 19: "ns"}
_SPREADSHEET_DAYS = (36_526, 54_789)  # The years 2000 to 2049.
_CLOCK = re.compile(r"(?<![\d:+])\d\d?:\d\d(?P<seconds>:([0-5]\d|60)([.,]\d+)?)?(?![.,:]?\d)")
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])(\d\d?)[./ -]+(\d\d?)[./ -]+\d\d(?!:)")
_BEFORE_CLOCK = re.compile(r" @ |(?<=/\d{4}):")  # As Kibana and nginx write it.
_MOST_DISORDER_SECONDS = 600
_WRITE_DATES = "Write every time as 2024-05-31 14:00:00.5"


def read_numeric_times(
    cells: Cells, decimal_mark: str | None, unit: str | None, usual_unit: str
) -> tuple[list[float], str]:
    """Also returns the unit: as stated, or as the size of a time since 1970 tells, or the usual."""
    numbers = []
    for line, text in cells:
        if (number := read_number(line, text, decimal_mark)) is None:
            raise _bad_time(line, text)
        numbers.append(number)
    first, last = min(numbers), max(numbers)
    unit = unit or _UNIT_BY_DIGITS_SINCE_1970.get(len(f"{first:.0f}"))
    is_date = _SPREADSHEET_DAYS[0] <= first < last < min(_SPREADSHEET_DAYS[1], first + 366)
    may_be_days = usual_unit == "s" and (is_date or 0 < first < last < 1)
    may_be_seconds = usual_unit == "ms" and not all(map(float.is_integer, numbers))
    if not unit and (may_be_days or may_be_seconds or first >= 1e10):
        line, text = cells[0]
        cause = "may count seconds or a spreadsheet's days" if may_be_days else "has no clear unit"
        fix = "End the column's name in its unit: _s, _ms, _us, _ns or _days"
        raise LineError(line, f"the time {quoted(text)} {cause}. {fix}", "--time-unit")
    unit = unit or usual_unit
    return [round((number - first) * _SECONDS_BY_UNIT[unit], 9) for number in numbers], unit


def read_dates(cells: Cells, day_first: bool | None) -> list[float]:
    """A time without a zone counts as UTC, so the result is the same on every machine."""
    if all(len(text) <= len("2024-05-31") and ":" not in text for _, text in cells):
        raise _bad_time(*cells[0])  # With dates alone, a whole day would arrive at once.
    if all(TIME_OF_DAY.fullmatch(text) for _, text in cells):
        return _across_midnight(cells, _read_in_order(cells, day_first=False))
    with suppress(ValueError):
        return [_timestamp(datetime.fromisoformat(text)) for _, text in cells]
    found, failures = [], []
    for order in (False, True) if day_first is None else (day_first,):
        try:
            found.append(_read_in_order(cells, order))
        except LineError as failure:
            failures.append(failure)
    if not found:
        raise max(failures, key=lambda failure: failure.line or 0)
    for (line, text), one, other in zip(cells, found[0], found[-1], strict=True):
        if one != other:
            problem = f"{quoted(text)} may have the day or the month first. {_WRITE_DATES}"
            raise LineError(line, problem, "--day-first or --month-first")
    return found[0]


def _read_in_order(cells: Cells, day_first: bool) -> list[float]:
    # dateutil is slow, so it reads each minute once, and the seconds are added here.
    @cache
    def minute_of(text: str) -> float:
        # dateutil would swap a day and a month that do not fit, and take GMT+2 for GMT-2.
        numbers = _DAY_AND_MONTH.search(text)
        if numbers and int(numbers[2 if day_first else 1]) > 12:
            raise ValueError(text)
        moment = parser.parse(
            re.sub(r"(UTC|GMT) ?(?=[+-])", "", text),
            default=datetime(2000, 1, 1, tzinfo=UTC),
            dayfirst=day_first and bool(numbers),
            tzinfos=_known_offset,
        )
        return _timestamp(moment)

    moments, has_dates = [], not all(TIME_OF_DAY.fullmatch(text) for _, text in cells)
    for line, written in cells:
        text = _BEFORE_CLOCK.sub(" ", written)
        clock = _CLOCK.search(text) if len(text) < 100 else None
        if not clock or (has_dates and TIME_OF_DAY.fullmatch(text)):
            raise _bad_time(line, written)
        seconds = clock["seconds"] or ""
        try:
            minute = minute_of(text[: clock.end() - len(seconds)] + text[clock.end() :])
        except (ValueError, OverflowError):
            raise _bad_time(line, written) from None
        except KeyError as zone:
            problem = f"the time zone {zone} is ambiguous. Write an offset such as -06:00"
            raise LineError(line, problem) from None
        moments.append(minute + float(seconds[1:].replace(",", ".") or 0))
    return [round(moment - moments[0], 6) for moment in moments]


def _across_midnight(cells: Cells, times: list[float]) -> list[float]:
    """In rows that are in order, a clock that falls back by half a day has passed midnight."""
    steps = [later - earlier for earlier, later in pairwise(times)]
    steps = [step + _DAY_SECONDS if step < -_DAY_SECONDS / 2 else step for step in steps]
    if all(step >= -_MOST_DISORDER_SECONDS for step in steps):
        times = [round(time, 6) for time in accumulate(steps, initial=0.0)]
    for earlier, later in pairwise(sorted(times)):
        if later - earlier > _DAY_SECONDS / 2:
            line, text = cells[times.index(later)]
            problem = f"{quoted(text)} has no date, and may lie before midnight. {_WRITE_DATES}"
            raise LineError(line, problem)
    return times


def _known_offset(zone_name: str | None, offset_seconds: int | None) -> int:
    if zone_name and offset_seconds is None:
        raise KeyError(zone_name)  # IST and CST are each several zones.
    return offset_seconds or 0


def _timestamp(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _bad_time(line: int, text: str) -> LineError:
    problem = f"{quoted(text)} is not a time. {_WRITE_DATES}, or every one as a number of seconds"
    return LineError(line, problem)
