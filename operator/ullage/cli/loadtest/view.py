"""What a load test prints: its progress, and its report as text, as JSON and in a file."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ullage.api.refusal import Refusal, bad_usage
from ullage.api.units import counted
from ullage.cli.options import Output
from ullage.cli.page import Page, heading
from ullage.cli.terminal import printable
from ullage.loadtest.report import wording
from ullage.loadtest.report.figures import NOT_MEASURED, Columns, cell, number, step_tables
from ullage.loadtest.report.html import render_html
from ullage.loadtest.results import LoadReport, StepResult

_STYLE_BY_TONE = {"good": "bold green", "bad": "bold red", "mixed": "bold yellow"}
_MISSING = "-"
_GAP = "  "
_BAR_CELLS = 12
_PLAIN_LINE_SECONDS = 10


class ProgressBar:
    """On stderr: one line that is redrawn on a terminal, or else a plain line now and then."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._live = None
        if sys.stderr.isatty() and not console.is_dumb_terminal:
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
        self._users, self._seconds, self._next_line_seconds = "", 0.0, 0.0

    def close(self) -> None:
        if self._live:
            self._live.stop()

    def begin(self, users: int, seconds: float) -> None:
        self._users, self._seconds = f"{counted(users, 'user'):>9}", seconds
        self._next_line_seconds = _PLAIN_LINE_SECONDS
        if self._live:
            self._live.start()
            self.tick(0, 0, 0, None)
        else:
            self._say(f"{self._users}: running for {round(seconds, 1):g} s")

    def tick(self, seconds: float, answered: int, failed: int, rate: float | None) -> None:
        """`rate` is in output tokens a second."""
        figures = f"{seconds:.0f}/{self._seconds:g} s, {_counts(answered, failed, rate)}"
        if self._live:
            full, faint = "█░" if self._live.console.encoding.startswith("utf") else "#."
            cells = min(_BAR_CELLS, int(_BAR_CELLS * seconds / (self._seconds or 1)))
            line = f"{self._users}: {(full * cells).ljust(_BAR_CELLS, faint)} {figures}"
            self._live.update(Text(line, no_wrap=True, overflow="crop"), refresh=True)
        elif seconds >= self._next_line_seconds:
            self._next_line_seconds = seconds + _PLAIN_LINE_SECONDS
            self._say(f"{self._users}: {figures}")

    def finish(self, step: StepResult) -> None:
        figures = _counts(step.requests, step.refusals + step.errors, step.output_tokens_per_second)
        if first_token := cell(step, "first_token_seconds.p95"):
            figures += f", first token p95 {first_token} s"
        self._say(f"{counted(step.users, 'user'):>9}: target {cell(step, 'violations')}, {figures}")

    def _say(self, line: str) -> None:
        if self._live:
            self._live.update(Text())
            self._live.console.print(Text(line), soft_wrap=True)
            return
        # A reader of the progress that has gone must not cost the test its result.
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)


def _counts(answered: int, failed: int, tokens_per_second: float | None) -> str:
    failures, rate = f"{failed:,} failed" if failed else None, number(tokens_per_second)
    return ", ".join(filter(None, [f"{answered:,} served", failures, rate and f"{rate} tokens/s"]))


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
    texts = [[name, *(text or _MISSING for text in cells)] for name, cells in columns.items()]
    aligned = [[text.rjust(max(map(len, cells))) for text in cells] for cells in texts]
    lines = [_GAP.join(cells) for cells in zip(*aligned, strict=True)]
    width = max(len(group), len(lines[0]))
    return [_GAP + line.rjust(width) for line in (group.center(width), *lines)]
