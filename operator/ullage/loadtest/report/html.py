"""One HTML file that runs no script and asks for nothing."""

from base64 import b64encode
from datetime import UTC
from hashlib import sha256
from importlib.resources import files

from ullage.loadtest.report import wording
from ullage.loadtest.report.charts import panels
from ullage.loadtest.report.figures import NOT_MEASURED, Columns, cell, step_tables
from ullage.loadtest.report.wording import ReportRow
from ullage.loadtest.results import LoadReport, StepResult
from ullage.plots import escaped, render_inline_svg

_PLAIN_ROW, _ROW_WITH_LEAD = "<dt>{}</dt><dd>{}</dd>", "<dt>{}</dt><dd><b>{}</b> {}</dd>"
_MISSING_TILE = f'<dd class="missing">{NOT_MEASURED}</dd>'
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
    headline, tone = wording.headline(report)
    verdict = _rows(wording.verdict_rows(report), form=_ROW_WITH_LEAD)
    notes = "".join(f"<li>{escaped(wording.clipped(note))}</li>" for note in report.notes)
    sections = [
        f'<section class="verdict {tone}">\n<h2>{headline}</h2>\n{verdict}\n</section>',
        _section("Over all steps", _tiles(wording.totals(report))),
        _section("What was tested", _rows(wording.setting(report))),
        _plots(report) if report.steps else "",
        *(_table(*table, report.steps) for table in step_tables(report.steps)),
        f'<p class="faint">{_TERMS}</p>' if report.steps else "",
        _section("How the target was missed", _rows(wording.missed_steps(report))),
        _section("Refusals and errors", _rows(wording.errors(report), "rows quoted")),
        _section("Notes", notes and f"<ul>{notes}</ul>"),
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


def _rows(rows: list[ReportRow], classes: str = "rows", form: str = _PLAIN_ROW) -> str:
    items = "".join(form.format(*(escaped(part or "") for part in row)) for row in rows)
    return items and f'<dl class="{classes}">{items}</dl>'


def _tiles(rows: list[ReportRow]) -> str:
    tiles = ""
    for label, value, aside in rows:
        figure = value and f"<dd><b>{escaped(value)}</b> <small>{aside}</small></dd>"
        tiles += f"<div><dt>{label}</dt>{figure or _MISSING_TILE}</div>"
    return tiles and f'<dl class="tiles">{tiles}</dl>'


def _plots(report: LoadReport) -> str:
    lines, every_panel = ['<div class="plots">'], panels(report)
    for panel in (panel for panel in every_panel if panel.series):
        words = f"{panel.title} by users. The tables below hold the figures."
        svg = render_inline_svg(panel, description=words, width=350, height=240)
        lines.append(f"<figure><figcaption>{panel.title}</figcaption>{svg}</figure>")
    lines.append("</div>")
    if missing := "; ".join(panel.title for panel in every_panel if not panel.series):
        lines.append(f'<p class="missing">Not measured, and so not drawn: {missing}.</p>')
    aside = "shaded where the target was missed" if wording.missed_steps(report) else ""
    return _section("By users", "\n".join(lines), aside)


def _table(title: str, aside: str, groups: dict[str, Columns], steps: list[StepResult]) -> str:
    if not groups:
        return _section(title, '<p class="missing">Not measured.</p>')
    spans, over, names = '<colgroup span="1"></colgroup>', "<td></td>", '<th scope="col">users</th>'
    rows = [f'<tr class="{cell(s, "violations")}"><th scope="row">{s.users:,}</th>' for s in steps]
    for group, columns in groups.items():
        spans += f'<colgroup span="{len(columns)}"></colgroup>'
        over += f'<th colspan="{len(columns)}" scope="colgroup"><span>{group}</span></th>'
        for name, cells in columns.items():
            names += f'<th scope="col">{name}</th>'
            rows = [row + _cell(name, text) for row, text in zip(rows, cells, strict=True)]
    body = "".join(f"{row}</tr>\n" for row in rows)
    markup = (
        f'<div class="scrolls" tabindex="0" role="region" aria-label="{title}"><table>{spans}'
        f'<thead><tr class="groups">{over}</tr><tr>{names}</tr></thead>\n'
        f"<tbody>\n{body}</tbody></table></div>"
    )
    return _section(title, markup, aside)


def _cell(column: str, text: str | None) -> str:
    if text is None:
        return f'<td class="faint" title="{NOT_MEASURED}">&ndash;</td>'
    return f'<td class="outcome">{text}</td>' if column == "target" else f"<td>{escaped(text)}</td>"
