"""The progress of a load test, on stderr."""

import sys
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from ullage.api.units import counted
from ullage.loadtest.report.figures import cell, number
from ullage.loadtest.results import StepResult

_BAR_CELLS = 12
_PLAIN_LINE_SECONDS = 10


class ProgressBar:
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
