"""A report of several sections, wrapped to the terminal."""

import textwrap
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.console import Console
from rich.text import Text

from ullage.cli.terminal import printable

_NARROWEST_TEXT = 40
_WIDEST_TEXT = 100
_LABEL_CELLS = 12

Row = tuple[object, ...]
"""A label and its parts. Those that are None, False or empty are left out, as is an empty row."""


def under(label: str, texts: Iterable[str]) -> list[Row]:
    """One row each, with the label beside the first."""
    return [("" if index else label, text) for index, text in enumerate(texts)]


def span(seconds: float) -> str:
    """As kubectl writes it. Never negative, which clock skew between machines could make it."""
    for unit, unit_seconds in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds:.0f}{unit}"
    return f"{max(0, seconds):.0f}s"


def age(time: datetime, now: datetime) -> str:
    return span((now - time).total_seconds())


def heading(title: str, aside: str = "") -> Text:
    return Text(title, style="bold").append(aside and f": {aside}", style="not bold")


def joined(sections: Iterable[Sequence[Text]]) -> Text:
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections if lines)


class Page:
    """Makes lines that are wrapped to the terminal and safe to print, and prints them."""

    def __init__(self) -> None:
        self.console = Console(soft_wrap=True)
        self.width = max(_NARROWEST_TEXT, min(self.console.width, _WIDEST_TEXT))

    def prose(
        self, text: str, first_indent: str = "", later_indent: str = "", style: str = ""
    ) -> Text:
        wrapper = textwrap.TextWrapper(
            self.width, first_indent, later_indent, break_on_hyphens=False, break_long_words=False
        )
        return Text(wrapper.fill(printable(text)), style)

    def heading(self, title: str, *notes: object) -> Text:
        """Notes that are None, False or empty are left out."""
        note = ", ".join(str(note) for note in notes if note)
        line = self.prose(f"{title}: {note}" if note else title, later_indent="  ")
        line.stylize("bold", 0, len(title))
        return line

    def rows(self, rows: Iterable[Row], label_cells: int = _LABEL_CELLS) -> list[Text]:
        lines = []
        for label, *parts in rows:
            indent = f"  {label:<{label_cells - 1}} "
            if text := "; ".join(str(part) for part in parts if part):
                lines.append(self.prose(text, indent, " " * len(indent)))
        return lines

    def section(self, title: str, rows: Iterable[Row], *notes: object) -> list[Text]:
        """Empty without rows."""
        lines = self.rows(rows)
        return [self.heading(title, *notes), *lines] if lines else []

    @property
    def has_unicode(self) -> bool:
        return self.console.encoding.startswith("utf")

    def listed(self, title: str, items: Iterable[str], bullet: str = "") -> list[Text]:
        """A section, which is empty without items."""
        lines = [self.prose(item, f"  {bullet}", "    ") for item in items]
        return [heading(title), *lines] if lines else []

    def print(self, sections: Iterable[Sequence[Text]]) -> None:
        """Empty sections are left out, and characters that the terminal lacks are replaced."""
        page, encoding = joined(sections), self.console.encoding
        page.plain = page.plain.encode(encoding, "replace").decode(encoding)
        self.console.print(page)
