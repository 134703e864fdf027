"""The report of a load test: in the terminal, as JSON and in a file."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from ullage.api.refusal import Refusal
from ullage.cli.options import Output
from ullage.cli.page import Page, heading
from ullage.cli.terminal import bad_usage, printable
from ullage.loadtest.report import wording
from ullage.loadtest.report.columns import TABLES, USERS, Column, StepTable, grouped
from ullage.loadtest.report.formats import NOT_MEASURED
from ullage.loadtest.report.html import render_html
from ullage.loadtest.report.wording import ReportRow
from ullage.loadtest.results import LoadReport, StepResult

_STYLE_BY_TONE = {"good": "bold green", "bad": "bold red", "mixed": "bold yellow"}
_MISSING = "-"
_GAP = "  "


def check_writable(html: Path) -> None:
    """Leaves an earlier report as it is, in case this test gives none."""
    try:
        is_new = not (html.exists() or html.is_symlink())
        html.open("a").close()
        if is_new:
            html.unlink()
    except OSError as error:
        raise _unwritable(html, error) from None


def write_report(html: Path | None, output: Output, report: LoadReport) -> None:
    """The file comes first, since Ctrl-C also ends whatever reads the output."""
    try:
        if html:
            html.write_text(render_html(report), encoding="utf-8", errors="replace")
    except OSError as error:
        raise _unwritable(html, error) from None
    finally:
        if output is Output.JSON:
            print(json.dumps(report.to_json(), indent=2))
        else:
            print_report(report)
    if html:
        print(f"Wrote {printable(str(html))}", file=sys.stderr)


def _unwritable(html: Path | None, error: OSError) -> Refusal:
    return bad_usage(f"Cannot write --html {html}: {error.strerror}. Choose another path.")


def print_report(report: LoadReport) -> None:
    """The verdict comes last, where a terminal leaves it in view."""
    page, steps = Page(), report.steps
    title = page.prose(wording.title(report))
    title.stylize("bold")
    headline, tone = wording.headline(report)
    verdict = page.prose(headline)
    verdict.stylize(_STYLE_BY_TONE[tone])
    sections = {
        "Over all steps": wording.totals(report) if steps else [],
        "How the target was missed": wording.missed_steps(report),
        "Refusals and errors": wording.errors(report),
    }
    page.print(
        [
            [title, *_rows(wording.setting(report), page)],
            *(list(_table(table, steps, page)) for table in TABLES if steps),
            *([heading(name), *_rows(rows, page)] for name, rows in sections.items() if rows),
            page.listed("Notes", map(wording.clipped, report.notes), "- "),
            [verdict, *_rows(wording.verdict_rows(report), page)],
        ]
    )


def _rows(rows: Sequence[ReportRow], page: Page) -> list[Text]:
    texts = [
        (label, NOT_MEASURED if value is None else f"{value} {aside}".strip())
        for label, value, aside in rows
    ]
    return page.rows(texts, max((len(row.label) for row in rows), default=0) + 2)


def _table(table: StepTable, steps: Sequence[StepResult], page: Page) -> Iterator[Text]:
    is_measured = table.is_measured(steps)
    aside = table.aside if is_measured else NOT_MEASURED
    if is_measured and not all(column.cell(step) for column in table.columns for step in steps):
        aside += f"; {_MISSING} is {NOT_MEASURED}"
    yield page.heading(table.title, aside)
    if is_measured:
        for index, groups in enumerate(_fitted(table.columns, steps, page.width)):
            yield from [Text()] if index else []
            yield from _lines(groups, steps)


def _fitted(
    columns: Sequence[Column], steps: Sequence[StepResult], width: int
) -> list[list[list[Column]]]:
    """One table if it fits. Else p99 goes, and then it continues in further ones."""

    def fits(groups: list[list[Column]]) -> bool:
        return all(len(line) <= width for line in _lines(groups, steps))

    if fits(grouped(columns)):
        return [grouped(columns)]
    tables: list[list[list[Column]]] = []
    for group in grouped(column for column in columns if column.name != "p99"):
        if tables and fits([*tables[-1], group]):
            tables[-1].append(group)
        else:
            tables.append([group])
    return tables


def _lines(groups: Sequence[Sequence[Column]], steps: Sequence[StepResult]) -> list[Text]:
    blocks = [_block(group, steps) for group in [[USERS], *groups]]
    lines = [Text((_GAP + _GAP.join(cells)).rstrip()) for cells in zip(*blocks, strict=True)]
    for line in lines[2:]:
        line.highlight_words(["missed"], "red")
        line.highlight_words(["met"], "green")
    return lines if lines[0] else lines[1:]


def _block(group: Sequence[Column], steps: Sequence[StepResult]) -> list[str]:
    """The group's name, the columns' names and a line for each step, all of one width."""
    columns = [[each.name, *(each.cell(step) or _MISSING for step in steps)] for each in group]
    aligned = [[cell.rjust(max(map(len, cells))) for cell in cells] for cells in columns]
    lines = [_GAP.join(cells) for cells in zip(*aligned, strict=True)]
    width = max(len(group[0].group), len(lines[0]))
    return [group[0].group.center(width), *(line.rjust(width) for line in lines)]
