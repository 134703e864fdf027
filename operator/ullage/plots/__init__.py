"""Plots as SVG that stands alone or goes inline into HTML: no ids, style sheets or scripts."""

from ullage.plots.figure import render_inline_svg, render_svg
from ullage.plots.marks import escaped
from ullage.plots.panel import Axis, Panel, ReferenceLine, Series

__all__ = ["Axis", "Panel", "ReferenceLine", "Series", "escaped", "render_inline_svg", "render_svg"]
