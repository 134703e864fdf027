"""A load test for people to read: its progress on stderr, and its report."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ullage.api.units import counted
from ullage.cli.page import Page
from ullage.loadtest.records import LoadReport, Step
from ullage.loadtest.report import wording
from ullage.loadtest.report.columns import OUTCOME, TABLES, USERS, Column, Table, grouped, part
from ullage.loadtest.report.figures import NOT_MEASURED, number
from ullage.loadtest.report.wording import Fact

_STYLE_BY_TONE = {"good": "bold green", "bad": "bold red", "mixed": "bold yellow"}
_MISSING = "-"
_GAP = "  "
_BAR_CELLS = 12
_PLAIN_LINE_SECONDS = 10


def print_report(report: LoadReport) -> None:
    """The verdict comes last, where a terminal leaves it in view."""
    page, steps = Page(), report.steps
    title = page.prose(wording.title(report))
    title.stylize("bold")
    headline, tone = wording.headline(report)
    verdict = page.prose(headline)
    verdict.stylize(_STYLE_BY_TONE[tone])
    notes = [page.prose(wording.clipped(note), "  - ", "    ") for note in report.notes]
    page.print(
        [
            [title, *_rows(wording.setting(report), page)],
            *(list(_table(table, steps, page)) for table in TABLES if steps),
            _section("Over all steps", _totals(wording.totals(report), page) if steps else []),
            _section("How the target was missed", _rows(wording.misses(report), page)),
            _section("Refusals and errors", _rows(wording.errors(report), page)),
            _section("Notes", notes),
            [verdict, *_rows(wording.findings(report), page)],
        ]
    )


def _section(title: str, lines: Sequence[Text]) -> list[Text]:
    return [Text(title, "bold"), *lines] if lines else []


def _rows(facts: Sequence[Fact], page: Page) -> list[Text]:
    cells = max((len(fact.label) for fact in facts), default=0)
    return [
        page.prose(
            f"{fact.value} {fact.aside}".strip(), f"  {fact.label:<{cells}}  ", " " * (cells + 4)
        )
        for fact in facts
    ]


def _totals(facts: Sequence[Fact], page: Page) -> list[Text]:
    def words(fact: Fact) -> str:
        return f"{fact.value} {fact.aside}" if fact.value else NOT_MEASURED

    return _rows([Fact(fact.label, words(fact)) for fact in facts], page)


def _table(table: Table, steps: Sequence[Step], page: Page) -> Iterator[Text]:
    is_measured = table.is_measured(steps)
    aside = table.aside if is_measured else NOT_MEASURED
    if is_measured and not all(column.cell(step) for column in table.columns for step in steps):
        aside += f"; {_MISSING} is {NOT_MEASURED}"
    heading = page.prose(f"{table.title}: {aside}", later_indent="  ")
    heading.stylize("bold", 0, len(table.title))
    yield heading
    if is_measured:
        for index, groups in enumerate(_fitted(table.columns, steps, page.width)):
            yield from [Text()] if index else []
            yield from _lines(groups, steps)


def _fitted(
    columns: Sequence[Column], steps: Sequence[Step], width: int
) -> list[list[list[Column]]]:
    """One table if it fits. Else the details go, and then it continues in further ones."""

    def fits(groups: list[list[Column]]) -> bool:
        return all(len(line) <= width for line in _lines(groups, steps))

    if fits(grouped(columns)):
        return [grouped(columns)]
    tables: list[list[list[Column]]] = []
    for group in grouped(column for column in columns if not column.is_detail):
        if tables and fits([*tables[-1], group]):
            tables[-1].append(group)
        else:
            tables.append([group])
    return tables


def _lines(groups: Sequence[Sequence[Column]], steps: Sequence[Step]) -> list[Text]:
    blocks = [_block(group, steps) for group in [[USERS], *groups]]
    lines = [Text((_GAP + _GAP.join(cells)).rstrip()) for cells in zip(*blocks, strict=True)]
    for line in lines[2:]:
        line.highlight_words(["missed"], "red")
        line.highlight_words(["met"], "green")
    return lines if lines[0] else lines[1:]


def _block(group: Sequence[Column], steps: Sequence[Step]) -> list[str]:
    """The group's name, the columns' names and a line for each step, all of one width."""
    columns = [[each.name, *(each.cell(step) or _MISSING for step in steps)] for each in group]
    aligned = [[cell.rjust(max(map(len, cells))) for cell in cells] for cells in columns]
    lines = [_GAP.join(cells) for cells in zip(*aligned, strict=True)]
    width = max(len(group[0].group), len(lines[0]))
    return [group[0].group.center(width), *(line.rjust(width) for line in lines)]


class Progress:
    """One line that is redrawn on a terminal, and elsewhere a plain line now and then."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._live = None
        if sys.stderr.isatty() and not console.is_dumb_terminal:
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
        self._users, self._seconds, self._next_line_seconds = "", 0.0, 0.0

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def begin(self, users: int, seconds: float) -> None:
        self._users, self._seconds = f"{counted(users, 'user'):>9}", seconds
        self._next_line_seconds = _PLAIN_LINE_SECONDS
        if self._live:
            self.tick(0, 0, 0, None)
        else:
            self._say(f"{self._users}: running for {round(seconds, 1):g} s")

    def tick(
        self,
        elapsed_seconds: float,
        answered: int,
        failed: int,
        output_tokens_per_second: float | None,
    ) -> None:
        figures = _joined(
            f"{elapsed_seconds:.0f}/{self._seconds:g} s",
            *_counts(answered, failed, output_tokens_per_second),
        )
        if self._live:
            full, faint = "█░" if self._live.console.encoding.startswith("utf") else "#."
            cells = min(_BAR_CELLS, int(_BAR_CELLS * elapsed_seconds / (self._seconds or 1)))
            line = f"{self._users}: {(full * cells).ljust(_BAR_CELLS, faint)} {figures}"
            self._live.update(Text(line, no_wrap=True, overflow="crop"), refresh=True)
        elif elapsed_seconds >= self._next_line_seconds:
            self._next_line_seconds = elapsed_seconds + _PLAIN_LINE_SECONDS
            self._say(f"{self._users}: {figures}")

    def finish(self, step: Step) -> None:
        first_token = number(part(step.first_token_seconds, "p95"), "s")
        figures = _joined(
            *_counts(step.requests, step.refusals + step.errors, step.output_tokens_per_second),
            first_token and f"first token p95 {first_token}",
        )
        self._say(f"{counted(step.users, 'user'):>9}: target {OUTCOME.cell(step)}, {figures}")

    def _say(self, line: str) -> None:
        if self._live:
            self._live.update(Text())
            self._live.console.print(Text(line), soft_wrap=True)
            return
        # A reader of the progress that has gone must not cost the test its result.
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)


def _counts(answered: int, failed: int, tokens_per_second: float | None) -> list[str | None]:
    failures = f"{failed:,} failed" if failed else None
    return [f"{answered:,} served", failures, number(tokens_per_second, "tokens/s")]


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))
