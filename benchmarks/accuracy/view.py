"""The report for a terminal."""

from collections.abc import Iterator

from accuracy.report import Group, Report, Score

_CAVEAT = """\
Leaving a source out refits the constants. The formulas and the margins of the low bound were
chosen with every row in view, which it cannot undo. A constant that one source alone informs
falls back to its prior. Warm starts are scored against the cold start that Ullage plans for."""


def render(report: Report) -> str:
    return "\n".join(_lines(report))


def _lines(report: Report) -> Iterator[str]:
    baselines = list(report.overall.baseline_errors_gib)
    yield "Mean absolute error of the KV cache, and the low bound's gap under it, in GiB a GPU\n"
    yield from _table(
        [
            ["Source", "Rows", *baselines, "Ullage", "left out", "gap mean/least", "left out"],
            *map(_cells, [*report.sources, report.overall, report.further]),
        ]
    )
    strict = report.publisher_left_out
    yield (
        f"\nWith a whole publisher left out: error {strict.mean_error_gib:.2f}, gap {_gaps(strict)}"
    )
    yield "\nFitted to all rows: " + ", ".join(f"{k}={v}" for k, v in report.fitted.items())
    yield f"\n{_CAVEAT}\n"
    yield from _table(
        [
            [
                each.name,
                f"{each.value:.2f}",
                f"limit {each.limit:.2f}",
                "met" if each.met else "MISSED",
            ]
            for each in report.targets
        ]
    )


def _cells(group: Group) -> list[str]:
    left_out = group.left_out
    return [
        group.name,
        str(group.shipped.rows),
        *(f"{error:.2f}" for error in group.baseline_errors_gib.values()),
        f"{group.shipped.mean_error_gib:.2f}",
        f"{left_out.mean_error_gib:.2f}" if left_out else "-",
        _gaps(group.shipped),
        _gaps(left_out) if left_out else "-",
    ]


def _gaps(score: Score) -> str:
    return f"{score.mean_low_gap_gib:.2f} / {score.least_low_gap_gib:.2f}"


def _table(rows: list[list[str]]) -> Iterator[str]:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join([name.ljust(first), *map(str.rjust, cells, others)])
