"""A comparison for programs and spreadsheets."""

import csv
import io
import json
from collections.abc import Callable

from ullage.cli.terminal import printable
from ullage.compare.question import ComparisonReport
from ullage.sizing.comparison import Cell

_FORMULA_STARTS = ("=", "+", "-", "@")


def reworded(report: ComparisonReport, reword: Callable[[str], str]) -> ComparisonReport:
    def cell_of(cell: Cell) -> Cell:
        cause, warnings = cell.cause and reword(cell.cause), tuple(map(reword, cell.warnings))
        return cell.model_copy(update={"cause": cause, "warnings": warnings})

    rows = [
        row.model_copy(update={"contexts": list(map(cell_of, row.contexts))}) for row in report.rows
    ]
    return report.model_copy(update={"rows": rows, "notes": list(map(reword, report.notes))})


def as_json(report: ComparisonReport) -> str:
    """Every key is always present. What is unknown is null."""
    return json.dumps(report.model_dump(mode="json", by_alias=True), indent=2)


def as_csv(report: ComparisonReport) -> str:
    """One line for each row and length, under the keys of the JSON."""
    records = [
        {
            **row.model_dump(by_alias=True, exclude={"contexts"}),
            "currency": report.currency,
            "period": report.period,
            **cell.model_dump(by_alias=True, exclude={"warnings"}),
        }
        for row in report.rows
        for cell in row.contexts
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(_inert, record.values()) for record in records)
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that opens like a formula, unless an apostrophe comes first."""
    if isinstance(value, bool):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
