"""Plots as SVG that stands alone or goes inline into HTML: no ids, style sheets or scripts."""

from ullage.plots.figure import render_svg
from ullage.plots.panel import Axis, Panel, Series

__all__ = ["Axis", "Panel", "Series", "render_svg"]
