"""Plots as SVG that stands alone or goes inline into HTML: no ids, style sheets or scripts."""

from ullage.plots.figure import render_inline_svg, render_svg
from ullage.plots.marks import element, escaped
from ullage.plots.panel import Axis, Level, Panel, Series

__all__ = [
    "Axis",
    "Level",
    "Panel",
    "Series",
    "element",
    "escaped",
    "render_inline_svg",
    "render_svg",
]
