"""The headings and labelled rows that the sections of `ullage status` are made of."""

from rich.text import Text

from ullage.cli.page import Page

_LABEL_CELLS = 12


def heading(page: Page, title: str, *notes: object) -> Text:
    note = _known(notes, ", ")
    line = page.prose(f"{title}: {note}" if note else title, later_indent="  ")
    line.stylize("bold", 0, len(title))
    return line


def row(page: Page, label: str, *parts: object) -> list[Text]:
    """Parts that are None, False or empty are left out, and so is a row that has no other."""
    indent = f"  {label:<{_LABEL_CELLS - 1}} "
    text = _known(parts, "; ")
    return [page.prose(text, indent, " " * len(indent))] if text else []


def _known(parts: tuple[object, ...], separator: str) -> str:
    return separator.join(str(part) for part in parts if part)
