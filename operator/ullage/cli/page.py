"""A report of several sections, wrapped to the terminal."""

import textwrap
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from ullage.cli.terminal import printable

_NARROWEST_TEXT = 40
_WIDEST_TEXT = 100


def heading(title: str, aside: str = "") -> Text:
    return Text(title, style="bold").append(aside and f": {aside}", style="not bold")


class Page:
    def __init__(self) -> None:
        self.console = Console(soft_wrap=True)
        self.width = max(_NARROWEST_TEXT, min(self.console.width, _WIDEST_TEXT))

    def prose(self, text: str, first_indent: str = "", later_indent: str = "") -> Text:
        wrapper = textwrap.TextWrapper(
            self.width, first_indent, later_indent, break_on_hyphens=False, break_long_words=False
        )
        return Text(wrapper.fill(printable(text)))

    @property
    def has_unicode(self) -> bool:
        return self.console.encoding.startswith("utf")

    def listed(self, title: str, items: Iterable[str], bullet: str = "") -> list[Text]:
        """A section, which is empty without items."""
        lines = [self.prose(item, f"  {bullet}", "    ") for item in items]
        return [heading(title), *lines] if lines else []

    def print(self, sections: Iterable[Sequence[Text]]) -> None:
        """Empty sections are left out, and characters that the terminal lacks are replaced."""
        page = Text("\n\n").join(Text("\n").join(lines) for lines in sections if lines)
        encoding = self.console.encoding
        page.plain = page.plain.encode(encoding, "replace").decode(encoding)
        self.console.print(page)
