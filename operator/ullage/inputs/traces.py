"""Reads a trace: JSON Lines, or a table with a time and input and output tokens in each row."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from ullage.api.refusal import Refusal
from ullage.inputs.files import read_text
from ullage.inputs.trace_values import BadValue, read_count, read_prefix, read_times
from ullage.simulation.request import Request

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 20
# Neither a spreadsheet's #N/A nor a header after a # is a comment.
_COMMENT = re.compile(r"(#|//)( [^,;\t|]*)?$")
_TIME = re.compile(
    r"(timestamp|time|ts|datetime|date|arrival|arrivaltime|arrivedat|created|createdat|start"
    r"|starttime|requesttime)(utc|s|sec|secs|seconds|(?P<ms>ms|millis|milliseconds))?"
)
_COUNT = r"(num|n)?({})(tokens?|length|len|tokencount|toks)?"
_INPUT = re.compile(_COUNT.format("input|prompt|context|prefill|request(?=tok)|in(?=tok)|isl"))
_OUTPUT = re.compile(_COUNT.format("output|completion|generated|decode|response|out(?=tok)|osl"))
_PREFIX = "hashids"
_MOONCAKE = ("timestamp", "inputlength")


class _Columns(NamedTuple):
    time: str
    input: str
    output: str


class _Row(NamedTuple):
    line: int
    time: str
    prompt_tokens: int
    output_tokens: int
    prefix: tuple[int, ...]


def read_trace(path: Path) -> list[Request]:
    """In order of arrival, from second 0."""
    text = read_text(str(path), 1024**3)
    try:
        return parse_trace(text)
    except Refusal as refusal:
        problem = refusal.message
    raise Refusal("InvalidTrace", f"Cannot read the trace {path}: {problem}")


def parse_trace(text: str) -> list[Request]:
    lines = ["" if _COMMENT.match(line) else line for line in re.split(r"\r\n?|\n", text)]
    is_json = next(filter(None, map(str.strip, lines)), "").startswith(("{", "["))
    rows: list[_Row] = []
    columns = None
    try:
        for line, record in _json_records(lines) if is_json else _table_records(lines):
            columns = columns or _find_columns(record)
            if not columns:
                raise _no_columns(line)
            rows.append(_read_row(line, record, columns))
        if not columns:
            raise Refusal("InvalidTrace", "it holds no requests.")
        # Mooncake's plain `timestamp` counts milliseconds.
        is_mooncake = columns[:2] == _MOONCAKE and (is_json or bool(rows[0].prefix))
        in_ms = is_mooncake or _names_milliseconds(columns.time)
        times = read_times([(row.line, row.time) for row in rows], in_ms)
    except BadValue as bad:
        raise Refusal("InvalidTrace", f"line {bad.line} {bad.problem}") from None
    first = min(times)
    requests = [
        Request(time - first, row.prompt_tokens, row.output_tokens, row.prefix)
        for time, row in zip(times, rows, strict=True)
    ]
    return sorted(requests, key=lambda request: request.arrival_seconds)


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _names_milliseconds(name: str) -> bool:
    match = _TIME.fullmatch(name)
    return bool(match and match["ms"])


def _find_columns(names: Iterable[str]) -> _Columns | None:
    # Of `prompt` and `prompt_tokens`, or `date` and `timestamp`, the longer name is the one meant.
    longest_first = sorted(names, key=len, reverse=True)
    found = [next(filter(each.fullmatch, longest_first), "") for each in (_TIME, _INPUT, _OUTPUT)]
    return _Columns(*found) if all(found) else None


def _no_columns(line: int) -> BadValue:
    return BadValue(
        line,
        "does not name a time, input tokens and output tokens. "
        "Name them timestamp, input_tokens and output_tokens.",
    )


def _json_records(lines: list[str]) -> Iterator[tuple[int, Mapping[str, object]]]:
    for line, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            record = json.loads(text)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise BadValue(line, "is not a JSON object. Write one whole object on each line.")
        yield line, {_plain(name): value for name, value in record.items()}


def _table_records(lines: list[str]) -> Iterator[tuple[int, Mapping[str, object]]]:
    if not any(text.strip() for text in lines):
        return
    header_line, separator, names = _find_header(lines)
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            line = header_line + reader.line_num
            if any(cell.strip() for cell in cells[len(names) :]):
                raise BadValue(line, f"has more cells than the header. Quote any {separator!r}.")
            if any(cell.strip() for cell in cells):
                row = zip_longest(names, cells[: len(names)], fillvalue="")
                yield line, _with_whole_time(dict(row))
    except csv.Error as error:
        raise BadValue(header_line + reader.line_num, f"is not CSV: {error}.") from None


def _with_whole_time(record: dict[str, str]) -> dict[str, str]:
    if "date" in record and "time" in record:
        record["time"] = f"{record.pop('date').strip()} {record['time'].strip()}"
    return record


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    for line, text in enumerate(lines[:_MOST_TITLE_LINES], 1):
        for separator in _SEPARATORS:
            names = [_plain(name) for name in text.split(separator)]
            if _find_columns(names):
                return line, separator, names
    raise _no_columns(next(line for line, text in enumerate(lines, 1) if text.strip()))


def _read_row(line: int, record: Mapping[str, object], columns: _Columns) -> _Row:
    time, prompt, output = (str(record.get(name, "")).strip() for name in columns)
    # Logs give failed requests no tokens, and an engine's least work is one.
    return _Row(
        line,
        time,
        max(1, read_count(line, prompt, "input tokens")),
        max(1, read_count(line, output, "output tokens")),
        read_prefix(line, record.get(_PREFIX)),
    )
