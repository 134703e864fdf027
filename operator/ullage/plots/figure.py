"""Panels in a grid, under a title, with their legends."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from ullage.plots import marks
from ullage.plots.drawing import Drawing
from ullage.plots.marks import FAINT_OPACITY, Pen, element, text, text_width
from ullage.plots.panel import Panel, ReferenceLine, Series

_MARGIN = 12
_LINE_PIXELS = 18
_SAMPLE_PIXELS = 22
_TITLE_FONT_PIXELS = 15


def render_svg(
    panels: Sequence[Panel],
    *,
    title: str,
    note: str = "",
    columns: int = 1,
    panel_width: int = 720,
    panel_height: int = 220,
) -> str:
    """If a label is in several panels, one legend serves them all. Else each has its own."""
    columns = max(1, min(columns, len(panels)))
    width = columns * panel_width
    every_series = [series for panel in panels for series in panel.series]
    labels = [label for panel in panels for label in {s.label for s in panel.series} if label]
    shares_legend = len(set(labels)) < len(labels)
    drawings = [Drawing(panel, panel_width, panel_height) for panel in panels]
    left = max((drawing.left for drawing in drawings), default=0)

    head = _Heading(width)
    head.write(title, _TITLE_FONT_PIXELS, font_weight="bold")
    head.write(note, fill_opacity=FAINT_OPACITY)
    if shares_legend:
        head.add_legend(every_series, _pens(every_series))
    parts, top = head.parts, head.height + _MARGIN
    for first in range(0, len(panels), columns):
        row = [
            (panel, _pens(every_series if shares_legend else panel.series), _Heading(panel_width))
            for panel in panels[first : first + columns]
        ]
        for panel, pens, heading in row:
            heading.write(panel.title, font_weight="bold")
            if not shares_legend:
                heading.add_legend(panel.series, pens)
            heading.add_reference(panel.reference)
        heading_height = max(heading.height for _, _, heading in row)
        for column, (_, pens, heading) in enumerate(row):
            drawing = drawings[first + column]
            drawing.left = left
            parts.append(_moved("".join(heading.parts), column * panel_width, top))
            parts.append(_moved(drawing.markup(pens), column * panel_width, top + heading_height))
        top += heading_height + panel_height

    background = element("rect", width=width, height=top, fill="#ffffff")
    return _svg(title, [background, *parts], width, top, color="#222222")


def render_inline_svg(panel: Panel, *, description: str, width: int, height: int) -> str:
    """One panel and its legend, in the colours of the page, which also shows the title."""
    pens, legend = _pens(panel.series), _Heading(width)
    legend.add_legend(panel.series, pens)
    legend.add_reference(panel.reference)
    # Room for one line, so that plots side by side line up with or without a legend.
    top = max(legend.height, _LINE_PIXELS) + 2
    drawn = _moved(Drawing(panel, width, height - top).markup(pens), 0, top)
    return _svg(description, [*legend.parts, drawn], width, height)


def _svg(title: str, parts: Sequence[str], width: int, height: int, **attributes: str) -> str:
    return element(
        "svg",
        "\n".join(["", element("title", marks.escaped(title)), *parts, ""]),
        xmlns="http://www.w3.org/2000/svg",
        role="img",
        width=width,
        height=height,
        viewBox=f"0 0 {width} {height}",
        font_family="Helvetica, Arial, sans-serif",
        font_size=marks.FONT_PIXELS,
        fill=marks.INK,
        **attributes,
    )


def _pens(series: Iterable[Series]) -> dict[str, Pen]:
    labels = dict.fromkeys(each.label for each in series)
    return {label: Pen(number) for number, label in enumerate(labels)}


def _moved(markup: str, x: int, y: int) -> str:
    return element("g", markup, transform=f"translate({x} {y})")


class _Heading:
    """Lines of text and of legend, each below the last, wrapped to a width."""

    def __init__(self, width: int) -> None:
        self.parts: list[str] = []
        self.height = 0
        self._right = width - _MARGIN
        self._next_entry_x: float = self._right

    def write(self, words: str, font_pixels: int = marks.FONT_PIXELS, **attributes: str) -> None:
        character_pixels = text_width("x") * font_pixels / marks.FONT_PIXELS
        characters = max(1, int((self._right - _MARGIN) / character_pixels))
        for line in chain(*(textwrap.wrap(each, characters) for each in words.splitlines())):
            self.height += _LINE_PIXELS * font_pixels // marks.FONT_PIXELS
            self.parts.append(text(line, _MARGIN, self.height, font_size=font_pixels, **attributes))

    def add_legend(self, series: Sequence[Series], pens: Mapping[str, Pen]) -> None:
        for label in filter(None, dict.fromkeys(each.label for each in series)):
            x, pen = self._add_entry(label), pens[label]
            y = self.height - 4
            alike = {(each.style, each.dashed): each for each in series if each.label == label}
            for each in alike.values():
                self.parts.append(pen.line(each, [[(x, y), (x + _SAMPLE_PIXELS, y)]]))
                if each.has_markers:
                    self.parts.append(pen.markers([(x + _SAMPLE_PIXELS / 2, y)]))

    def add_reference(self, reference: ReferenceLine | None) -> None:
        if reference:
            x = self._add_entry(reference.label)
            self.parts.append(marks.reference_line(x, x + _SAMPLE_PIXELS, self.height - 4))

    def _add_entry(self, label: str) -> float:
        """Returns where its sample goes."""
        x, entry_width = self._next_entry_x, _SAMPLE_PIXELS + 6 + text_width(label)
        if x + entry_width > self._right:
            x = _MARGIN
            self.height += _LINE_PIXELS
        self.parts.append(text(label, x + _SAMPLE_PIXELS + 6, self.height))
        self._next_entry_x = x + entry_width + _MARGIN
        return x
