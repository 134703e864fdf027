"""Exit codes, bad input, and text that is safe to print."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from ullage.api.refusal import Refusal

DOES_NOT_FIT = TARGET_MISSED = 1
BAD_INPUT = 2


def printable(text: str) -> str:
    """Names from files and labels must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@contextmanager
def refusals_as_bad_input(reword: Callable[[str], str] = str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        print(f"ullage: {printable(reword(refusal.message))}", file=sys.stderr)
        raise typer.Exit(BAD_INPUT) from None
