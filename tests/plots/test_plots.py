import math
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ullage.plots import Axis, Panel, ReferenceLine, Series, render_inline_svg, render_svg
from ullage.plots.scale import Scale, tick_text

SVG = "{http://www.w3.org/2000/svg}"


def draw(*series, x=None, y=None):
    panel = Panel("Panel", series, x or Axis(), y or Axis())
    return ElementTree.fromstring(render_svg([panel], title="Title"))


def runs_drawn(root):
    line = root.find(f"{SVG}g/{SVG}svg/{SVG}path")
    return [
        [tuple(map(float, point.split(","))) for point in run.split()]
        for run in line.get("d").split("M")[1:]
    ]


def texts(root):
    return [each.text for each in root.iter(f"{SVG}text")]


@pytest.mark.parametrize(
    ("axis", "values", "ticks"),
    [
        (Axis(), [3, 97], "0 20 40 60 80 100"),
        (Axis(), [0.3], "0 0.1 0.2 0.3"),
        (Axis(whole=True), [2], "0 1 2"),
        (Axis(), [], "0 0.2 0.4 0.6 0.8 1"),
        (Axis(low=None), [-1200, 2900], "-2,000 -1,000 0 1,000 2,000 3,000"),
        (Axis(low=None, high=100), [91.5], "90 92 94 96 98 100"),
        (Axis(high=57), [500], "0 20 40"),
        (Axis(logarithmic=True), [1, 64], "1 2 5 10 20 50 100"),
        (Axis(logarithmic=True), [0.02, 900], "0.01 0.1 1 10 100 1,000"),
    ],
)
def test_ticks_are_round(axis, values, ticks):
    assert " ".join(map(tick_text, Scale(axis, values, 5).ticks)) == ticks


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.floats(1e-9, 1e12), min_size=1, max_size=3), st.booleans(), st.booleans())
def test_a_fitted_axis_holds_its_data(values, logarithmic, whole):
    scale = Scale(Axis(low=None, logarithmic=logarithmic, whole=whole), values, 5)
    assert all(-1e-6 <= scale.share(value) <= 1 + 1e-6 for value in values)
    assert 2 <= len(scale.ticks) <= 11


@pytest.mark.parametrize("missing", [None, math.nan, math.inf])
def test_a_missing_value_leaves_a_gap(missing):
    root = draw(Series("a", [(0, 1), (1, 2), (2, missing), (3, 1), (4, 2), (5, missing), (6, 1)]))
    assert [len(run) for run in runs_drawn(root)] == [2, 2]
    assert len(list(root.iter(f"{SVG}circle"))) == 1


def test_a_step_holds_its_value_until_the_next_point():
    [run] = runs_drawn(draw(Series("a", [(0, 1), (1, 1), (2, 3), (4, None)], "steps")))
    start, corner, top, end = run
    assert (start[1], corner[0], top[1]) == (corner[1], top[0], end[1])
    assert end[0] - top[0] == pytest.approx(corner[0] - start[0], abs=0.2)


def test_a_long_series_is_thinned_and_keeps_its_peak_and_its_dip():
    points = [(x, 5 + x % 2) for x in range(20_000)]
    points[7001], points[9001] = (7001, 10), (9001, 0)
    [run] = runs_drawn(draw(Series("a", points)))
    [ends] = runs_drawn(draw(Series("a", [(0, 10), (19_999, 0)])))
    assert len(run) < 3000
    assert (min(y for _, y in run), max(y for _, y in run)) == (ends[0][1], ends[1][1])


def test_text_stays_text():
    words = "</text><script>\"a\" & 'b'"
    panel = Panel(words, [Series(words, [(0, 1)])], Axis(words), Axis(words + "\x00\udcff"))
    svg = render_svg([panel], title=words, note=words)
    assert [each.strip() for each in texts(ElementTree.fromstring(svg))].count(words) == 6
    assert not re.search(r"<script|<style| id=", svg)


def test_a_label_in_several_panels_has_one_colour_and_one_legend_entry():
    ours, theirs = (Series(label, [(0, 1), (1, 2)]) for label in ("ours", "theirs"))
    panels = [Panel("", each, Axis(), Axis()) for each in ([ours, theirs], [theirs], [])]
    root = ElementTree.fromstring(render_svg(panels, title="Title", columns=2))
    first, second, third = (p.get("stroke") for p in root.findall(f"{SVG}g/{SVG}svg/{SVG}path"))
    assert first != second == third
    assert texts(root).count("theirs") == 1


def test_a_level_stretches_the_axis_and_a_shade_ends_with_it():
    series = [Series("a", [(0, 1), (10, 2)])]
    panel = Panel("", series, Axis(), Axis(), ReferenceLine("target", 50), [(5, math.inf)])
    root = ElementTree.fromstring(render_inline_svg(panel, description="", width=400, height=300))
    [[(left, _), (right, _)]], [shade] = runs_drawn(root), root.iter(f"{SVG}rect")
    assert {"target", "50"} <= set(texts(root))
    assert float(shade.get("x")) == pytest.approx((left + right) / 2, abs=0.1)
    assert float(shade.get("width")) == pytest.approx((right - left) / 2, abs=0.1)
