"""Progress that a person can follow."""

import textwrap
import time

from testbed.errors import TestbedError

_INDENT = " " * 7
_WIDTH = 100


class Narrator:
    def __init__(self) -> None:
        self._started = time.monotonic()

    def step(self, title: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        print(f"\n{minutes:2}:{seconds:02}  {title}", flush=True)

    def say(self, text: str) -> None:
        print(textwrap.indent(textwrap.fill(text, _WIDTH - len(_INDENT)), _INDENT), flush=True)

    def show(self, lines: str) -> None:
        print(textwrap.indent(lines.rstrip(), _INDENT), flush=True)

    def check(self, holds: bool, claim: str) -> None:
        if not holds:
            raise TestbedError(f"The demo failed, because this is not true: {claim}")
        self.say(f"Checked: {claim}")
