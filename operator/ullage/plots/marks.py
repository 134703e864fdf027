"""SVG elements. Every text and attribute is escaped here."""

import re
from collections.abc import Iterable
from html import escape

from ullage.plots.panel import Point, Series

# The colour of the text around the plot, so that it follows a page into the dark.
INK = "currentColor"
FAINT_OPACITY = "0.75"
FONT_PIXELS = 12
# Okabe and Ito's colours, which stay apart in colour blindness, less their faint yellow.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", INK)
# Relative to the centre. Their number shares no factor with the colours', so pairs repeat late.
_SHAPES = (
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z",
    "m-3.5-3.5h7v7h-7z",
    "m0-4.5l4.5 8h-9z",
    "m0-5l5 5l-5 5l-5-5z",
    "m0 4.5l4.5-8h-9z",
    "m-1.5-4.5h3v3h3v3h-3v3h-3v-3h-3v-3h3z",
)
# What XML does not allow, and the marks that would turn the text after them around.
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def element(name: str, content: str = "", /, **attributes: str | float) -> str:
    """`content` is markup. An underscore in an attribute's name stands for a hyphen."""
    written = "".join(
        f' {key.replace("_", "-")}="{escaped(value) if isinstance(value, str) else _short(value)}"'
        for key, value in attributes.items()
    )
    return f"<{name}{written}>{content}</{name}>" if content else f"<{name}{written}/>"


def escaped(words: str) -> str:
    return escape(_UNSHOWABLE.sub(" ", words))


def text(words: str, x: float, y: float, **attributes: str | float) -> str:
    return element("text", escaped(words), x=x, y=y, **attributes) if words else ""


def text_width(words: str) -> float:
    """On the wide side, since the viewer picks the font."""
    return sum(0.6 if character < "\u1100" else 1 for character in words) * FONT_PIXELS


def _path_data(runs: Iterable[Iterable[Point]]) -> str:
    return "".join("M" + " ".join(f"{_short(x)},{_short(y)}" for x, y in run) for run in runs)


def path(runs: Iterable[Iterable[Point]], stroke: str = INK, **attributes: str | float) -> str:
    return element("path", d=_path_data(runs), fill="none", stroke=stroke, **attributes)


def reference_line(left: float, right: float, y: float) -> str:
    return path([[(left, y), (right, y)]], stroke_width=1.2, stroke_dasharray="6 4")


def _short(number: float) -> str:
    return f"{number:.1f}".removesuffix(".0")


class Pen:
    """The colour and marker of the nth series."""

    def __init__(self, number: int) -> None:
        self.colour, self.shape = _COLOURS[number % len(_COLOURS)], _SHAPES[number % len(_SHAPES)]

    def line(self, series: Series, runs: list[list[Point]]) -> str:
        if series.style == "points" or not runs:
            return ""
        dashes = "5 3" if series.dashed else "none"
        return path(
            runs, self.colour, stroke_width=1.6, stroke_linejoin="round", stroke_dasharray=dashes
        )

    def markers(self, centres: Iterable[Point]) -> str:
        distinct = dict.fromkeys(_path_data([[centre]]) for centre in centres)
        data = "".join(move + self.shape for move in distinct)
        return element("path", d=data, fill=self.colour, fill_opacity=0.8) if data else ""

    def dots(self, centres: Iterable[Point]) -> str:
        return "".join(element("circle", cx=x, cy=y, r=1.5, fill=self.colour) for x, y in centres)
