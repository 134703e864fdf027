"""One HTML file that runs no script and asks for nothing."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from datetime import UTC
from hashlib import sha256
from importlib.resources import files

from ullage.loadtest.report import wording
from ullage.loadtest.report.charts import panels
from ullage.loadtest.report.columns import OUTCOME, TABLES, USERS, Column, StepTable, grouped
from ullage.loadtest.report.formats import NOT_MEASURED, size
from ullage.loadtest.report.wording import ReportRow
from ullage.loadtest.results import LoadReport, StepResult
from ullage.plots import Panel, escaped, render_inline_svg

_PLOT_WIDTH, _PLOT_HEIGHT = 350, 240
_TERMS = (
    "tokens/s counts output, for all users and for the median one. Latency is that of a whole "
    "request. A dash is a figure that was not measured."
)


def render_html(report: LoadReport) -> str:
    style = files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    digest = b64encode(sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    title = escaped(wording.title(report))
    started = f"{report.started.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    sections = [
        _verdict(report),
        _section("Over all steps", _tiles(wording.totals(report)) if report.steps else ""),
        _section("What was tested", _rows([*wording.setting(report), *_budget(report)])),
        _plots(report),
        *(_table(table, report.steps) for table in TABLES if report.steps),
        f'<p class="faint">{_TERMS}</p>' if report.steps else "",
        _section("How the target was missed", _rows(wording.missed_steps(report))),
        _section("Refusals and errors", _rows(wording.errors(report), "rows quoted")),
        _section("Notes", _list(map(wording.clipped, report.notes))),
    ]
    body = "\n".join(filter(None, sections))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<header>
<h1>{title}</h1>
<p class="faint">{started}, Ullage {escaped(report.version)}</p>
</header>
<main>
{body}
</main>
</body>
</html>
"""


def _section(title: str, markup: str, aside: str = "") -> str:
    note = aside and f" <small>{aside}</small>"
    return markup and f"<section>\n<h2>{title}{note}</h2>\n{markup}\n</section>"


def _verdict(report: LoadReport) -> str:
    headline, tone = wording.headline(report)
    rows = "".join(
        f"<dt>{each.label}</dt><dd><b>{escaped(each.value or '')}</b> {escaped(each.aside)}</dd>"
        for each in wording.verdict_rows(report)
    )
    details = f'<dl class="rows">{rows}</dl>'
    return f'<section class="verdict {tone}">\n<h2>{headline}</h2>\n{details}\n</section>'


def _budget(report: LoadReport) -> list[ReportRow]:
    if not (budget := report.server.budget):
        return []
    parts = {
        "weights": budget.weights_bytes,
        "KV cache": budget.kv_cache_bytes,
        "runtime": budget.runtime_bytes,
        "reserve": budget.reserve_bytes,
    }
    return [ReportRow("Budget", ", ".join(f"{name} {size(each)}" for name, each in parts.items()))]


def _rows(rows: Iterable[ReportRow], classes: str = "rows") -> str:
    items = "".join(f"<dt>{each.label}</dt><dd>{escaped(each.value or '')}</dd>" for each in rows)
    return items and f'<dl class="{classes}">{items}</dl>'


def _list(texts: Iterable[str]) -> str:
    items = "".join(f"<li>{escaped(text)}</li>" for text in texts)
    return items and f"<ul>{items}</ul>"


def _tiles(rows: Iterable[ReportRow]) -> str:
    def figure(row: ReportRow) -> str:
        if row.value is None:
            return f'<dd class="missing">{NOT_MEASURED}</dd>'
        return f"<dd><b>{escaped(row.value)}</b> <small>{row.aside}</small></dd>"

    tiles = "".join(f"<div><dt>{row.label}</dt>{figure(row)}</div>" for row in rows)
    return f'<dl class="tiles">{tiles}</dl>'


def _plots(report: LoadReport) -> str:
    if not report.steps:
        return ""
    every_panel = panels(report)
    drawn = "\n".join(_figure(panel) for panel in every_panel if panel.series)
    markup = f'<div class="plots">\n{drawn}\n</div>'
    if missing := "; ".join(panel.title for panel in every_panel if not panel.series):
        markup += f'\n<p class="missing">Not measured, and so not drawn: {missing}.</p>'
    is_shaded = any(step.violations for step in report.steps)
    return _section("By users", markup, "shaded where the target was missed" if is_shaded else "")


def _figure(panel: Panel) -> str:
    description = f"{panel.title} by users. The tables below hold the figures."
    svg = render_inline_svg(panel, description=description, width=_PLOT_WIDTH, height=_PLOT_HEIGHT)
    return f"<figure><figcaption>{panel.title}</figcaption>{svg}</figure>"


def _table(table: StepTable, steps: Sequence[StepResult]) -> str:
    if not table.is_measured(steps):
        return _section(table.title, '<p class="missing">Not measured.</p>')
    groups = grouped(table.columns)
    spans = "".join(f'<colgroup span="{len(group)}"></colgroup>' for group in [[USERS], *groups])
    over = "".join(
        f'<th colspan="{len(group)}" scope="colgroup"><span>{group[0].group}</span></th>'
        for group in groups
    )
    names = "".join(f'<th scope="col">{column.name}</th>' for column in [USERS, *table.columns])
    rows = "\n".join(
        f'<tr class="{OUTCOME.cell(step)}"><th scope="row">{USERS.cell(step)}</th>'
        f"{''.join(_cell(column, step) for column in table.columns)}</tr>"
        for step in steps
    )
    markup = (
        f'<div class="scrolls" tabindex="0" role="region" aria-label="{table.title}"><table>{spans}'
        f'<thead><tr class="groups"><td></td>{over}</tr><tr>{names}</tr></thead>\n'
        f"<tbody>\n{rows}\n</tbody></table></div>"
    )
    return _section(table.title, markup, table.aside)


def _cell(column: Column, step: StepResult) -> str:
    if (text := column.cell(step)) is None:
        return f'<td class="faint" title="{NOT_MEASURED}">&ndash;</td>'
    return f'<td class="outcome">{text}</td>' if column is OUTCOME else f"<td>{escaped(text)}</td>"
