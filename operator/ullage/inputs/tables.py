"""Tables and their numbers, as spreadsheets save them and people type them."""

import csv
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from ullage.inputs.files import LineError, quoted

MOST_LINES_ABOVE_HEADER = 100
TOTAL = re.compile(r"((grand |sub-?)?total|sum|average|mean):?", re.IGNORECASE)

_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|.+")
_LONGEST_HEADER = 4096
# A heading may hold a comma, as in "Price, net", and seldom any of the others.
_SEPARATORS_BY_PREFERENCE = "\t;|,"
_COMMENT_MARKS = ("#", "//", "```")
_NUMBER_BY_MARK = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)"
        rf"(\d*|[1-9]\d{{0,2}}(?P<gap>[{other}'\u2019_\s])(\d{{2,3}}(?P=gap))*\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_ENOUGH_PROOFS = 1000


class Table(NamedTuple):
    header_line: int
    headings: list[str]
    separator: str
    rows: Iterator[tuple[int, list[str]]]
    """Each with its line. A row has more cells than the header only if one of those is filled."""


def read_table(text: str, known_columns: Callable[[list[str]], int]) -> Table | None:
    """The header is the line that names the most known columns, so titles may stand above it."""
    lines = (line[0] for line in _LINE.finditer(text))  # StringIO would take 4 bytes a character.
    first_lines = list(islice(lines, MOST_LINES_ABOVE_HEADER))
    if not (headers := list(_possible_headers(first_lines))):
        return None
    line, headings, separator = max(
        headers, key=lambda header: (known_columns(header[1]), not header[1][0].startswith("#"))
    )
    rows = _rows(chain(first_lines[line:], lines), line + 1, headings, separator)
    return Table(line, _trimmed(headings), separator, rows)


def normalized(heading: str) -> str:
    """Without case, spaces and punctuation: `Input tokens` is `input_tokens`."""
    return re.sub(r"[\W_]", "", clean(heading).lower())


def clean(cell: str) -> str:
    """Without the full-width signs, typographic dashes and invisible marks of web pages."""
    text = re.sub("[\u00ad\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFKC", cell))
    return re.sub("[\u2010-\u2015\u2212]", "-", text).strip()


def _possible_headers(lines: list[str]) -> Iterator[tuple[int, list[str], str]]:
    """Each with its last line, since a quoted heading may take several."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS_BY_PREFERENCE)
    for above, text in enumerate(lines):
        with suppress(csv.Error):
            dialect = sniffer.sniff(text[:_LONGEST_HEADER], _SEPARATORS_BY_PREFERENCE)
            for separator in dict.fromkeys((dialect.delimiter, ",")):
                reader = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True)
                if any(headings := list(map(str.strip, next(reader)))):
                    yield above + reader.line_num, headings, separator


def _rows(
    lines: Iterator[str], line: int, header: list[str], separator: str
) -> Iterator[tuple[int, list[str]]]:
    dialect = csv.reader([], delimiter=separator, skipinitialspace=True).dialect
    width = len(headings := _trimmed(header))
    for text in lines:
        try:
            row = next(reader := csv.reader((text, ""), dialect))
            if reader.line_num > 1:
                # A quote is open. Strict, or one that is never closed would swallow the rows below.
                row = next(reader := csv.reader(chain([text], lines), dialect, strict=True))
        except csv.Error as error:
            raise LineError(line, f"not valid CSV: {error}. Check its quotes") from None
        cells = _trimmed(row)
        # A column without a heading is ignored, unless it may be the end of a number such as 1,200.
        if width < len(row) <= len(header) and not (separator == "," and row[width][:1].isdigit()):
            cells = _trimmed(row[:width])
        # A longer row is no comment: its first cell may be a prompt that opens with #.
        is_comment = 0 < len(cells) < 3 and cells[0].startswith(_COMMENT_MARKS)
        if cells and not is_comment and cells != headings:
            yield line, cells + [""] * (width - len(cells))
        line += reader.line_num


def _trimmed(row: list[str]) -> list[str]:
    cells = list(map(str.strip, row))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def readings(text: str) -> dict[str, float]:
    """The number that the text is, for each decimal mark with which it is one."""
    found = {}
    for mark, pattern in _NUMBER_BY_MARK.items():
        if match := pattern.fullmatch(text):
            digits = text.replace(match["gap"], "") if match["gap"] else text
            if math.isfinite(number := float(digits.replace(mark, "."))):
                found[mark] = number
    return found


def proven_decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that numbers such as `0,80` show a file to use, unless they disagree."""
    proofs = (found for text in texts if not text.isdigit() and len(found := readings(text)) == 1)
    marks = {mark for found in islice(proofs, _ENOUGH_PROOFS) for mark in found}
    return marks.pop() if len(marks) == 1 else None


def read_number(line: int, text: str, decimal_mark: str | None) -> float | None:
    """None for what is not a number. `1,234` can be two, and is never guessed."""
    found = readings(text)
    if decimal_mark in found:
        return found[decimal_mark]
    if len(values := set(found.values())) > 1:
        fix = f"Write {max(values):.0f} or {min(values):.4f}"
        problem = f"{quoted(text)} has a mark for thousands or a fraction. {fix}"
        raise LineError(line, problem, "--decimal-mark")
    return values.pop() if values else None
