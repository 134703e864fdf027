import math
import re
from base64 import b64encode
from hashlib import sha256
from html import unescape
from xml.etree import ElementTree

import pytest

from loadtest.report_samples import bare_report, bare_step, full_report, full_step, report_saying
from ullage.loadtest.report import wording
from ullage.loadtest.report.charts import panels
from ullage.loadtest.report.figures import number, percent
from ullage.loadtest.report.html import render_html


def main_of(report):
    """Parsed strictly, so that markup which is not closed fails."""
    markup = re.search(r"<main>.*</main>", render_html(report), re.DOTALL)[0]
    return ElementTree.fromstring(markup.replace("&ndash;", "-"))


def words_of(element):
    return "".join(element.itertext()).strip()


def tiles_of(report):
    tiles = main_of(report).find(".//dl[@class='tiles']")
    return {words_of(label): words_of(figure) for label, figure in tiles}


def panel_of(report, title):
    return next(panel for panel in panels(report) if panel.title == title)


def test_the_html_leads_with_the_verdict():
    verdict = words_of(main_of(full_report())[0])
    assert verdict.startswith("The target held up to 10 users, and was missed with 15")
    assert "The KV cache came first." in verdict
    assert "Set gpu.reservePercent to 5 (now 10)." in verdict


@pytest.mark.parametrize(
    ("report", "headline", "tone"),
    [
        (bare_report(), "No step finished", "mixed"),
        (bare_report(ending="serverFailed"), "No step finished", "bad"),
        (bare_report(full_step(15)), "The target was missed with 15 users", "bad"),
        (bare_report(full_step(1)), "The target held up to 1 user, the most tested", "mixed"),
        (
            bare_report(full_step(4), ending="finished"),
            "The target held up to 4 users, the most tested",
            "good",
        ),
        (
            bare_report(
                full_step(10),
                verdict=full_report().verdict.model_copy(update={"reserve_held": False}),
            ),
            "The target held up to 10 users, but the reserve did not",
            "mixed",
        ),
        (
            bare_report(full_step(2), ending="serverFailed"),
            "The target held up to 2 users, and then the server failed",
            "bad",
        ),
    ],
)
def test_the_headline_says_how_far_the_target_held(report, headline, tone):
    verdict = main_of(report)[0]
    assert (verdict[0].text, verdict.get("class")) == (headline, f"verdict {tone}")


def test_the_html_lists_the_figures_over_all_steps():
    assert tiles_of(full_report()) == {
        "Weights": "15.00 GiB on one GPU",
        "Peak cache use": "99% of 27,648 tokens",
        "GPU memory under load": "20.00 GiB of 22.00 GiB",
        "OOM count": "0",
        "Peak throughput": "416 tokens a second",
        "Largest context": "2,304 tokens",
        "Mean input": "2,048 tokens",
        "Mean output": "256 tokens",
        "Peak concurrency": "12 at once",
        "Peak queue depth": "8 waiting",
    }


def test_a_missing_figure_is_never_zero():
    report = bare_report(full_step(1), bare_step(2), full_step(4))
    assert set(tiles_of(report).values()) == {"not measured"}
    users, server = ([words_of(cell) for cell in body[1]] for body in main_of(report).iter("tbody"))
    assert users == ["2", "met", "0", "0", "0", *"-" * 8]
    assert server == ["2", *"-" * 9]
    assert panel_of(report, "Throughput").series[0].points[1] == (2, None)


def test_a_plot_with_no_figure_is_named_and_not_drawn():
    main = main_of(bare_report(bare_step(1, output_tokens_per_second=40)))
    drawn = [each.text for each in main.iter("figcaption")]
    assert drawn == ["Throughput", "Preemptions and failures"]
    assert "not drawn: Time to first token; " in words_of(main)


def test_the_plots_show_the_target_and_where_it_was_missed():
    panel = panel_of(full_report(), "Time to first token")
    assert (panel.reference.value, panel.shaded) == (2, [(12.5, math.inf)])
    assert panel_of(full_report(), "Speed for each user").reference.value == 20
    assert panel_of(full_report(), "Latency of a whole request").reference is None


def test_a_wide_ramp_has_a_logarithmic_axis():
    report = bare_report(full_step(1, violations=["slow"]), full_step(8), full_step(500))
    assert panel_of(report, "Throughput").x.logarithmic
    assert len(list(main_of(report).iter("figure"))) == 9


def test_the_policy_allows_the_style_sheet_and_nothing_else():
    page = render_html(full_report())
    digest = b64encode(sha256(re.search(r"<style>(.*)</style>", page, re.S)[1].encode()).digest())
    assert f"\"default-src 'none'; style-src 'sha256-{digest.decode()}'; " in page
    assert not re.search(r"<script|<link| src=| href=| style=|url\(|@import", page)


def test_text_from_the_server_stays_text():
    words = "</title></dd><script>alert(\"a\" & 'b')</script>"
    page = render_html(report_saying(words + "\x00\x1b\x9b\u202e\udcff"))
    assert "<script" not in page
    assert unescape(page).count(words) == 13
    assert not re.search("[\x00\x1b\x9b\u202e]", page.encode().decode())


def test_long_text_is_cut_short():
    assert len(render_html(report_saying("x" * 1_000_000))) < 60_000


def test_errors_are_summed_over_steps_and_the_rarest_are_counted_together():
    counts = {f"error {times}": times for times in range(1, 14)}
    report = bare_report(bare_step(1, error_counts=counts), bare_step(2, error_counts=counts))
    first, *_, last = ((row.label, row.value) for row in wording.errors(report))
    assert (first, last) == (("26 x", "error 13"), ("12 x", "3 other messages; -o json has all"))


@pytest.mark.parametrize(
    ("format_figure", "value", "text"),
    [
        (number, None, None),
        (number, math.nan, None),
        (number, 0, "0"),
        (number, 0.00002, "<0.001"),
        (number, 0.0123, "0.012"),
        (number, 9.999, "10.0"),
        (number, 12345.6, "12,346"),
        (percent, None, None),
        (percent, 0, "0%"),
        (percent, 0.001, "<1%"),
    ],
)
def test_only_zero_reads_as_zero(format_figure, value, text):
    assert format_figure(value) == text
