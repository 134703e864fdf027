"""A comparison for people to read."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from ullage.api.units import counted, format_size
from ullage.cli.page import Page, heading
from ullage.cli.terminal import printable
from ullage.compare.question import ComparisonReport
from ullage.sizing.comparison import Cell, Row

_GAP = "  "
_MARK_BY_REASON = {
    "WeightsTooLarge": "weights too big",
    "CacheTooSmall": "cache too small",
    "TooFewSeats": "too few seats",
    "TooSlow": "too slow",
    "ContextTooLong": "too long",
    "InvalidGpuCount": "invalid split",
    "NodeTooSmall": "node too small",
    "UnsupportedGpu": "unsupported",
}
# The planner's own account of these differs from cell to cell, so the table gives the gist.
_GIST_BY_REASON = {
    "WeightsTooLarge": "Weights, runtime and reserve leave no memory for a KV cache.",
    "CacheTooSmall": "The KV cache cannot hold one request of this length.",
    "TooFewSeats": "A replica seats fewer requests than the concurrency asked for.",
    "TooSlow": "The estimated speed is under the least that was asked for.",
    "NodeTooSmall": "One replica needs its GPUs whole and on one node, which has too few.",
}


def print_comparison(report: ComparisonReport) -> None:
    page = Page()
    sections = [
        [page.prose(_headline(report))],
        *_tables(report, page.console.width),
        page.listed("Cheapest seat (*)", _cheapest(report)),
        page.listed("Why not", _causes(report)),
        page.listed("Notes", [*report.notes, *_common_warnings(report)], "- "),
        [page.prose(_caveat(report))],
    ]
    page.print(sections)


def _cells(report: ComparisonReport) -> list[Cell]:
    return [cell for row in report.rows for cell in row.contexts]


def _has_prices(report: ComparisonReport) -> bool:
    return any(row.price for row in report.rows)


def _headline(report: ComparisonReport) -> str:
    text = f"{report.model} with vLLM {report.engine_version}."
    if not any(row.fits for row in report.rows):
        text += " Nothing fits."
    if _has_prices(report):
        currency = f"in {report.currency}" if report.currency else "as listed"
        text += f" Prices are {currency}{f', by the {report.period}' if report.period else ''}."
    return text


def _tables(report: ComparisonReport, width: int) -> Iterator[list[Text]]:
    """Lengths that do not fit beside each other continue in another table."""
    columns = [_row_names(report)]
    for index in range(len(report.context_tokens)):
        column = _length_column(report, index)
        needed = sum(len(found[0]) + len(_GAP) for found in columns) + len(column[0])
        if len(columns) > 1 and needed > width:
            yield list(_table(report.rows, columns))
            columns = columns[:1]
        columns.append(column)
    yield list(_table(report.rows, columns))


def _table(rows: Sequence[Row], columns: Sequence[list[Text]]) -> Iterator[Text]:
    lines = [Text(_GAP).join(parts) for parts in zip(*columns, strict=True)]
    for line in lines:
        line.rstrip()
    yield from lines[:2]
    for title, group in groupby(zip(rows, lines[2:], strict=True), lambda pair: _title(pair[0])):
        yield heading(printable(title))
        yield from (line for _, line in group)


def _title(row: Row) -> str:
    memory = format_size(row.gpu_memory_bytes) + (" share" if row.shared else "")
    return ", ".join(filter(None, (row.gpu, memory, row.provider)))


def _layout(row: Row) -> str:
    if row.replicas == 1:
        return "1" if row.gpus == 1 else f"{row.gpus} sharded"
    return f"{row.replicas} copies" + (
        f" of {row.gpus_per_replica}" if row.gpus > row.replicas else ""
    )


def _row_names(report: ComparisonReport) -> list[Text]:
    names = _aligned([["GPUs"], *([f" {_layout(row)}"] for row in report.rows)], "<")
    if _has_prices(report):
        prices = [["price"], *([_price(row.price)] for row in report.rows)]
        names = [f"{name} {price}" for name, price in zip(names, _aligned(prices), strict=True)]
    return [Text(" " * len(names[0])), *map(Text, names)]


def _length_column(report: ComparisonReport, index: int) -> list[Text]:
    cells = [row.contexts[index] for row in report.rows]
    figures = [["seats", "a seat", "tok/s"]]
    for cell in cells:
        speed = cell.tokens_per_second_at_full_load
        price = _price(cell.price_per_seat, 3)
        figures.append([f"{cell.seats:,}", price, "-" if speed is None else f"{speed:,.0f}"])
    if not _has_prices(report):
        figures = [line[::2] for line in figures]
    stars = [" ", *("*" if cell.cheapest else " " for cell in cells)]
    left, right = (
        _aligned([line[:-1] for line in figures]),
        _aligned([line[-1:] for line in figures]),
    )
    lines = ["".join(parts) for parts in zip(left, stars, right, strict=True)]
    title = f"- {_length(report.context_tokens[index])} tokens -"
    marks = [_MARK_BY_REASON[cell.reason] if cell.reason else "" for cell in cells]
    width = max(map(len, [title, *lines, *marks]))
    body = [
        Text((mark or line).rjust(width), "dim" if mark else "bold green" if cell.cheapest else "")
        for cell, mark, line in zip(cells, marks, lines[1:], strict=True)
    ]
    return [Text(title.center(width, "-"), "bold"), Text(lines[0].rjust(width)), *body]


def _aligned(lines: list[list[str]], side: str = ">") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        " ".join(f"{cell:{side}{width}}" for cell, width in zip(line, widths, strict=True))
        for line in lines
    ]


def _length(tokens: int) -> str:
    return f"{tokens:,}" if tokens % 1024 else f"{tokens // 1024:,}k"


def _price(price: float | None, digits: int = 0) -> str:
    """To `digits` significant digits, or else to cents where they tell enough."""
    if price is None:
        return "-"
    decimals = (digits or 2) - 1 - math.floor(math.log10(price))
    least = 0 if digits or price >= 1000 else 2
    return f"{price:,.{max(least, decimals)}f}"


def _cheapest(report: ComparisonReport) -> Iterator[str]:
    width = max(len(_length(tokens)) for tokens in report.context_tokens)
    for index, tokens in enumerate(report.context_tokens):
        for row in report.rows:
            if (cell := row.contexts[index]).cheapest:
                layout = "" if row.gpus == 1 else " sharded"
                if row.replicas > 1:
                    layout = f" as {row.replicas} copies"
                where = ", ".join(filter(None, (f"{row.gpus} x {row.gpu}{layout}", row.provider)))
                price, seats = _price(cell.price_per_seat, 3), counted(cell.seats, "seat")
                yield f"{_length(tokens):<{width}}  {price} on {where} ({seats})"


def _causes(report: ComparisonReport) -> list[str]:
    causes = {
        f"{_MARK_BY_REASON[cell.reason]}: {_GIST_BY_REASON.get(cell.reason, cell.cause)}"
        for cell in _cells(report)
        if cell.reason
    }
    return sorted(causes)


def _common_warnings(report: ComparisonReport) -> list[str]:
    fitting = [cell.warnings for cell in _cells(report) if cell.fits]
    return (
        [text for text in fitting[0] if all(text in other for other in fitting)] if fitting else []
    )


def _caveat(report: ComparisonReport) -> str:
    length = f"up to {report.typical_tokens:,} tokens" if report.typical_tokens else "full length"
    return (
        f"Seats are a memory ceiling: requests of {length} that run at once. tok/s is an estimate "
        "for one user with every seat taken, and --min-tokens-per-second gives up seats for it. "
        "`ullage plan` shows one cell's budget, warnings and levers."
    )
