"""A load test for people to read: the words and tables of both outputs, and the HTML page."""

from ullage.loadtest.report.page import render_html

__all__ = ["render_html"]
