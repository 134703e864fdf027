"""Tables as spreadsheets save them and people type them. Traces and price lists share this."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ullage.inputs.files import LineError

MOST_LINES_ABOVE_HEADER = 100

_LONGEST_HEADER = 4096
# A heading may hold a comma, as in "Price, net", and seldom any of the others.
_SEPARATORS_BY_PREFERENCE = "\t;|,"
_COMMENT_MARKS = ("#", "//", "```")
_TOTAL = re.compile(r"((grand |sub-?)?total|sum|average|mean):?", re.IGNORECASE)


class Table(NamedTuple):
    header_line: int
    headings: list[str]
    separator: str
    rows: Iterator[tuple[int, list[str]]]
    """Each with its line. A row has more cells than the header only if one of those is filled."""


def read_table(text: str, known_columns: Callable[[list[str]], int]) -> Table | None:
    """The header is the line that names the most known columns, so titles may stand above it."""
    lines = io.StringIO(text, newline=None)
    headers = list(_possible_headers(list(islice(lines, MOST_LINES_ABOVE_HEADER))))
    if not headers:
        return None
    line, headings, separator = max(
        headers, key=lambda header: (known_columns(header[1]), not header[1][0].startswith("#"))
    )
    lines.seek(0)
    rows = _rows(islice(lines, line, None), line, headings, separator)
    return Table(line, headings, separator, rows)


def normalized(heading: str) -> str:
    """Without case, spaces and punctuation: `Input tokens` is `input_tokens`."""
    return re.sub(r"[\W_]", "", clean(heading).lower())


def clean(cell: str) -> str:
    """Without the full-width signs, typographic dashes and invisible marks of web pages."""
    text = re.sub("[\u00ad\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFKC", cell))
    return re.sub("[\u2010-\u2015\u2212]", "-", text).strip()


def is_total(cell: str) -> bool:
    return bool(_TOTAL.fullmatch(cell))


def _possible_headers(lines: list[str]) -> Iterator[tuple[int, list[str], str]]:
    """Each with its last line, since a quoted heading may take several."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS_BY_PREFERENCE)
    for above, text in enumerate(lines):
        with suppress(csv.Error):
            separator = sniffer.sniff(text[:_LONGEST_HEADER], _SEPARATORS_BY_PREFERENCE).delimiter
            reader = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True)
            if any(headings := [cell.strip() for cell in next(reader)]):
                while not headings[-1]:
                    headings.pop()
                yield above + reader.line_num, headings, separator


def _rows(
    lines: Iterable[str], header_line: int, headings: list[str], separator: str
) -> Iterator[tuple[int, list[str]]]:
    # Strict, or a quote that is never closed would swallow the rows below it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line, width = header_line + 1, len(headings)
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            # A longer row is no comment: its first cell may be a prompt that opens with #.
            is_comment = 0 < len(cells) < 3 and cells[0].startswith(_COMMENT_MARKS)
            if cells and not is_comment and cells != headings:
                yield line, cells + [""] * (width - len(cells))
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise LineError(line, f"not valid CSV: {error}. Check its quotes") from None
