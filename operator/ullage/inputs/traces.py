"""Reads a trace: a table or JSON Lines, with each request's time and input and output tokens."""

import re
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

from ullage.api.base import Record
from ullage.api.units import MIB
from ullage.inputs import tables
from ullage.inputs.documents import json_values
from ullage.inputs.files import LineError, quoted, read_text
from ullage.inputs.tables import Table, normalized, proven_decimal_mark, read_number, readings
from ullage.inputs.times import OPENS_AS_DATE, TIME_OF_DAY, Cells, read_dates, read_numeric_times
from ullage.simulation.request import Request

_MOST_FILE_BYTES = 512 * MIB
_MOST_LINES = 5_000_000 + tables.MOST_LINES_ABOVE_HEADER
_MOST_TOKENS = 10**9
_MOST_HEADINGS_SHOWN = 12
_MOST_AT_ONE_TIME = 20
_OPENS_AS_JSON = re.compile(r"(\s*(#|//)[^\r\n]*+)*+[\s\[]*+\{")
_UNIT_BY_ENDING = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "millis", "milliseconds"), "ms"),
    **{unit: unit for unit in ("us", "ns", "days")},
}
_ENDING = f"(?P<ending>utc|{'|'.join(_UNIT_BY_ENDING)})?"
_ARRIVAL = "timestamp|ts|datetime|arrival|arrivaltime|arrivedat|created|createdat|starttime"
_INPUT = "(n|num)?(input|prompt|context|prefill|request|in)"
_OUTPUT = "(n|num)?(output|completion|generated|decode|response|out)"
_TOKENS = "(tokens?|toks|tokencount)"
# For each column, its headings from the surest to the vaguest. The surest that is present counts.
_HEADINGS_BY_ROLE = {
    "time": [f"({names}){_ENDING}" for names in (_ARRIVAL, "time|start", "date")],
    "input": [
        f"{_INPUT}{_TOKENS}|(n|num)?{_TOKENS}{_INPUT}",
        f"{_INPUT}(length|len)|isl(tokens)?",
        "input|prompt",
        "(n|num)?(input|prompt|context|prefill)",
    ],
    "output": [
        f"{_OUTPUT}{_TOKENS}|(n|num)?{_TOKENS}{_OUTPUT}",
        f"{_OUTPUT}(length|len)|osl(tokens)?",
        "output|completion",
        "(n|num)?(output|completion|generated|decode|response)",
    ],
}
_WHAT_BY_ROLE = {"time": "the time", "input": "input tokens", "output": "output tokens"}


class TraceOptions(Record):
    """What the user says of a trace. None leaves it to the file."""

    time_column: str | None = None
    input_column: str | None = None
    output_column: str | None = None
    time_unit: str | None = None
    day_first: bool | None = None
    decimal_mark: str | None = None


class Trace(NamedTuple):
    requests: list[Request]
    """In order of arrival, from second 0."""
    columns: dict[str, str]
    """The heading that was taken for `time`, `input` and `output`."""
    time_unit: str | None
    """None for dates."""


def read_trace(path: Path) -> list[Request]:
    """For a command without the options of `load_trace`, which its messages then leave out."""
    return load_trace(str(path), None).requests


def load_trace(path: str, options: TraceOptions | None) -> Trace:
    text = read_text(path, _MOST_FILE_BYTES, _MOST_LINES)
    try:
        return _parse(text, options or TraceOptions())
    except LineError as error:
        raise error.refusal(path, name_option=options is not None) from None


def _parse(text: str, options: TraceOptions) -> Trace:
    def known_columns(headings: list[str]) -> int:
        return sum(bool(_matches(headings, role, options)) for role in _HEADINGS_BY_ROLE)

    is_json = bool(_OPENS_AS_JSON.match(text))
    table = _json_table(text) if is_json else tables.read_table(text, known_columns)
    if not table:
        raise LineError(None, "no header, such as timestamp,input_tokens,output_tokens")
    places = {role: _place(table, role, options) for role in _HEADINGS_BY_ROLE}
    columns = {role: table.headings[place] for role, place in places.items()}
    times, inputs, outputs, prefixes = _read_columns(table, places, options)
    mark = options.decimal_mark or ("." if is_json else None)
    mark = mark or _decimal_mark(times, inputs + outputs, table.separator)
    unit = None
    if readings(times[0][1]):
        # Mooncake's plain `timestamp` counts milliseconds.
        is_mooncake = list(map(normalized, columns.values()))[:2] == ["timestamp", "inputlength"]
        usual_unit = "ms" if is_mooncake and (is_json or prefixes[0]) else "s"
        unit = options.time_unit or _stated_unit(columns["time"])
        seconds, unit = read_numeric_times(times, mark, unit, usual_unit)
    else:
        seconds = read_dates(times, options.day_first)
    # A spreadsheet rounds a long number to 1.71561E+12. All zeros are a burst on purpose.
    moments, (line, time) = len(set(seconds)), times[0]
    is_rounded = "E+" in time or (moments == 1 and time.strip("0.,"))
    if is_rounded and len(seconds) > moments * _MOST_AT_ONE_TIME:
        fix = "Save the times with all their digits, or write 0 for one burst"
        raise LineError(line, f"many requests have the same time, such as {quoted(time)}. {fix}")
    first = min(seconds)
    rows = zip(seconds, times, inputs, outputs, prefixes, strict=True)
    requests = [
        Request(second - first, _tokens(line, prompt, mark), _tokens(line, output, mark), prefix)
        for second, (line, _), prompt, output, prefix in rows
    ]
    return Trace(sorted(requests, key=lambda request: request.arrival_seconds), columns, unit)


def _stated_unit(heading: str) -> str | None:
    """The ending of a known heading, or the last word of another, such as `sent_ms`."""
    if known := re.fullmatch(f"({_ARRIVAL}|time|start|date){_ENDING}", normalized(heading)):
        return _UNIT_BY_ENDING.get(known["ending"])
    return _UNIT_BY_ENDING.get(re.split(r"[\W_]+", heading.lower().rstrip(")]"))[-1])


def _json_table(text: str) -> Table:
    """The first object's keys are the headings."""

    def cells(line: int, record: Any) -> tuple[int, list[str]]:
        if not isinstance(record, dict):
            raise LineError(line, "not a JSON object. Write one object for each request")
        return line, [str(record.get(heading, "")) for heading in headings]

    records = json_values(text)
    line, first = next(records)
    headings = list(dict.fromkeys([*first, "hash_ids"]))
    return Table(line, headings, ",", (cells(*each) for each in chain([(line, first)], records)))


def _matches(headings: list[str], role: str, options: TraceOptions) -> list[int]:
    names = list(map(normalized, headings))
    choices = _HEADINGS_BY_ROLE[role]
    if (wanted := getattr(options, f"{role}_column")) is not None:
        if headings.count(wanted) == 1:
            return [headings.index(wanted)]
        choices = [normalized(wanted)]
    found = ([at for at, name in enumerate(names) if re.fullmatch(each, name)] for each in choices)
    return next(filter(None, found), [])


def _place(table: Table, role: str, options: TraceOptions) -> int:
    places = _matches(table.headings, role, options)
    if len(places) == 1:
        return places[0]
    if places:
        raise _rivals(table, role, places)
    among = ", ".join(quoted(heading) for heading in table.headings[:_MOST_HEADINGS_SHOWN])
    usual = "timestamp" if role == "time" else f"{role}_tokens"
    name = getattr(options, f"{role}_column") or usual
    problem = f"no column holds {_WHAT_BY_ROLE[role]} among {among}. Name it {name}"
    raise LineError(table.header_line, problem, f"--{role}-column")


def _rivals(table: Table, role: str, places: list[int]) -> LineError:
    both = " and ".join(quoted(table.headings[place]) for place in places[:2])
    problem = f"{both} could each hold {_WHAT_BY_ROLE[role]}. Rename one"
    return LineError(table.header_line, problem, f"--{role}-column")


def _could_hold(role: str, taken: tuple[str, str], other: tuple[str, str]) -> bool:
    """Whether an unused column rivals the one taken. Each is a heading and its first cell."""
    (taken_name, taken_cell), (name, cell) = taken, other
    surest, *_, vaguest = _HEADINGS_BY_ROLE[role]
    is_vague = not re.fullmatch(surest, taken_name)
    if role != "time":  # A `response_length` may count characters.
        is_count = re.search(surest, name) or re.fullmatch(f"{vaguest}|tokens", name)
        return bool(is_vague and is_count and readings(cell) and not re.search("max|per", name))
    is_date = name == "date" or bool(OPENS_AS_DATE.match(cell))
    if TIME_OF_DAY.fullmatch(taken_cell):
        return is_date or name in ("day", "weekday")
    return is_vague and is_date and bool(readings(taken_cell))  # A `time` may be a duration.


def _check_rivals(
    table: Table, cells: list[str], places: dict[str, int], options: TraceOptions
) -> int | None:
    """Refuses a column that an unused one rivals. Returns the place of the day of a time of day."""
    columns, date_at = list(zip(map(normalized, table.headings), cells, strict=False)), None
    for at, (name, cell) in enumerate(columns):
        is_date = name == "date" or (name == "day" and OPENS_AS_DATE.match(cell))
        if is_date and at != places["time"] and TIME_OF_DAY.fullmatch(cells[places["time"]]):
            date_at = at
    for (role, taken), (at, column) in product(places.items(), enumerate(columns)):
        is_settled = getattr(options, f"{role}_column") or (role == "time" and date_at is not None)
        if not (is_settled or at in places.values()) and _could_hold(role, columns[taken], column):
            raise _rivals(table, role, sorted((at, taken)))
    return date_at


def _read_columns(
    table: Table, places: dict[str, int], options: TraceOptions
) -> tuple[Cells, list[str], list[str], list[tuple[int, ...]]]:
    time_at, input_at, output_at = places.values()
    names = list(map(normalized, table.headings))
    prefix_at = names.index("hashids") if "hashids" in names else None
    times: list[tuple[int, str]] = []
    inputs, outputs, prefixes, date_at = [], [], [], None
    for line, cells in table.rows:
        if len(cells) > len(names):
            raise LineError(line, f"more cells than headings. Quote any {table.separator!r}")
        time = cells[time_at]
        if tables.TOTAL.fullmatch(time):
            continue
        if not times:
            date_at = _check_rivals(table, cells, places, options)
        if date_at is not None and TIME_OF_DAY.fullmatch(time):
            time = f"{cells[date_at]} {time}".strip()
        times.append((line, time))
        inputs.append(cells[input_at])
        outputs.append(cells[output_at])
        prefixes.append(() if prefix_at is None else _prefix(line, cells[prefix_at]))
    if not times:
        raise LineError(None, "no requests under its header")
    return times, inputs, outputs, prefixes


def _decimal_mark(times: Cells, counts: list[str], separator: str) -> str | None:
    numbers = [text for _, text in times] if readings(times[0][1]) else []
    if mark := proven_decimal_mark(chain(numbers, counts)):
        return mark
    # Tokens are whole, so beside 512 the point in 1.234 groups thousands.
    marked = [text for text in counts if not text.isdigit()]
    if len(marked) < len(counts):
        for text in marked:
            whole = [mark for mark, number in readings(text).items() if number.is_integer()]
            if len(whole) == 1:
                return whole[0]
    has_commas = any("," in text for text in numbers)
    return None if has_commas or separator == ";" or (marked and separator != ",") else "."


def _tokens(line: int, text: str, decimal_mark: str | None) -> int:
    number = float(text) if text.isdecimal() else read_number(line, text, decimal_mark)
    if number is None or not number.is_integer() or not 0 <= number <= _MOST_TOKENS:
        problem = f"{quoted(text)} is not a number of tokens. Write a whole number, 0 or more"
        raise LineError(line, problem)
    # Logs give failed requests no tokens, and an engine's least work is one.
    return int(number) or 1


def _prefix(line: int, text: str) -> tuple[int, ...]:
    words = re.findall(r"[^\s,;\[\]'\"]+", text.removeprefix("None"))
    try:
        return tuple(int(word.removesuffix(".0")) for word in words)
    except ValueError:
        raise LineError(line, "hash_ids is not a list of whole numbers") from None
