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
from ullage.loadtest.report.figures import NOT_MEASURED, Columns, step_tables
from ullage.loadtest.report.html import render_html
from ullage.loadtest.results import LoadReport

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
    page, (headline, tone) = Page(), wording.headline(report)
    users = _block("", {"users": [f"{step.users:,}" for step in report.steps]})
    sections = {
        "Over all steps": wording.totals(report),
        "How the target was missed": wording.missed_steps(report),
        "Refusals and errors": wording.errors(report),
    }
    page.print(
        [
            [
                page.prose(wording.title(report), style="bold"),
                *_rows(wording.setting(report), page),
            ],
            *(list(_table(*table, users, page)) for table in step_tables(report.steps)),
            *([heading(name), *_rows(rows, page)] for name, rows in sections.items() if rows),
            page.listed("Notes", map(wording.clipped, report.notes), "- "),
            [
                page.prose(headline, style=_STYLE_BY_TONE[tone]),
                *_rows(wording.verdict_rows(report), page),
            ],
        ]
    )


def _rows(rows: Sequence[wording.ReportRow], page: Page) -> list[Text]:
    texts = [
        (label, NOT_MEASURED if value is None else f"{value} {aside}".strip())
        for label, value, aside in rows
    ]
    return page.rows(texts, max((len(row.label) for row in rows), default=0) + 2)


def _table(
    title: str, aside: str, groups: dict[str, Columns], users: list[str], page: Page
) -> Iterator[Text]:
    if not all(all(cells) for columns in groups.values() for cells in columns.values()):
        aside += f"; {_MISSING} is {NOT_MEASURED}"
    yield page.heading(title, aside if groups else NOT_MEASURED)
    tables = _fitted(groups, users, page.width)
    if len(tables) > 1:
        for columns in groups.values():
            columns.pop("p99", None)
        tables = _fitted(groups, users, page.width)
    for index, (over, names, *rows) in enumerate(tables):
        yield from [Text()] if index else []
        yield from (Text(line.rstrip()) for line in (over, names) if line.strip())
        for row in map(Text, rows):
            row.highlight_words(["missed"], "red")
            row.highlight_words(["met"], "green")
            yield row


def _fitted(groups: dict[str, Columns], users: list[str], width: int) -> list[list[str]]:
    """The lines of one table, which continues in further ones where it is too wide."""
    tables: list[list[str]] = []
    for block in map(_block, groups, groups.values()):
        if not tables or len(tables[-1][0] + block[0]) > width:
            tables.append(users)
        tables[-1] = [line + more for line, more in zip(tables[-1], block, strict=True)]
    return tables


def _block(group: str, columns: Columns) -> list[str]:
    """The group's name, the columns' names and a line for each step, all of one width."""
    texts = [[name, *(cell or _MISSING for cell in cells)] for name, cells in columns.items()]
    aligned = [[cell.rjust(max(map(len, cells))) for cell in cells] for cells in texts]
    lines = [_GAP.join(cells) for cells in zip(*aligned, strict=True)]
    width = max(len(group), len(lines[0]))
    return [_GAP + line.rjust(width) for line in (group.center(width), *lines)]
