import io
import sys
from contextlib import closing

import pytest

from loadtest.report_samples import bare_report, bare_step, full_report, full_step, report_saying
from ullage.cli.loadtest.view import ProgressBar, print_report


@pytest.fixture
def shown(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def show(report, columns=100):
        monkeypatch.setenv("COLUMNS", str(columns))
        print_report(report)
        return capsys.readouterr().out

    return show


def rows_of(text, users):
    rows = (line.split() for line in text.splitlines())
    return [row[1:] for row in rows if row[:1] == [str(users)] and row[1] != "users"]


@pytest.mark.parametrize(
    ("columns", "tables", "has_p99"), [(100, 2, True), (80, 2, False), (50, 4, False)]
)
def test_the_report_fits_the_terminal(shown, columns, tables, has_p99):
    text = shown(full_report(), columns)
    assert max(map(len, text.splitlines())) <= columns
    assert (len(rows_of(text, 20)), "p99" in text) == (tables, has_p99)
    assert {"missed", "374", "7.81", "99%", "20.0"} <= {c for r in rows_of(text, 20) for c in r}


def test_the_verdict_comes_last(shown):
    verdict = shown(full_report()).split("\n\n")[-1]
    assert verdict.startswith("The target held up to 10 users")
    assert "Set gpu.reservePercent to 5 (now 10)." in verdict


def test_a_missing_figure_is_never_zero(shown):
    text = shown(bare_report(full_step(1), bare_step(2)))
    assert rows_of(text, 2) == [["met", "0", "0", "0", *"-" * 8], ["-"] * 9]
    assert "- is not measured" in text
    assert "OOM count not measured" in " ".join(text.split())


def test_a_server_that_says_nothing_has_no_table(shown):
    assert "What the server reported: not measured\n\n" in shown(bare_report(bare_step(1)))


def test_a_report_with_no_step_says_why(shown):
    text = shown(bare_report())
    assert "No step finished" in text
    assert "Stopped with Ctrl-C." in text


def test_text_from_the_server_stays_text(shown):
    text = shown(report_saying("[red]a[/]\x1b[2J\u202e\r\udcff" + "x" * 1_000_000))
    assert text.count(r"[red]a[/]\x1b[2J\u202e") == 12
    assert text.replace("\n", "").isprintable()
    assert len(text) < 12_000


def run_step(progress):
    progress.begin(20, 25)
    for second in range(1, 26):
        progress.tick(second, second, second // 20, None if second < 15 else 99.0)
    progress.finish(full_step(20, errors=1))


def test_progress_is_a_few_plain_lines_where_stderr_is_no_terminal(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with closing(ProgressBar()) as progress:
        run_step(progress)
    assert capsys.readouterr() == (
        "",
        " 20 users: running for 25 s\n"
        " 20 users: 10/25 s, 10 served\n"
        " 20 users: 20/25 s, 20 served, 1 failed, 99.0 tokens/s\n"
        " 20 users: target missed, 73 served, 1 failed, 374 tokens/s, first token p95 7.81 s\n",
    )


def test_progress_redraws_one_line_on_a_terminal_and_gives_the_cursor_back(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with closing(ProgressBar()) as progress:
        run_step(progress)
    before, _, after = terminal.getvalue().partition("target missed")
    assert "13/25 s" in before
    assert "\n" not in before
    assert "\x1b[?25h" in after
