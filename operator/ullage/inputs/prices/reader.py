"""From a file to prices for one GPU, in one currency and for one period."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ullage.api.units import MIB, counted
from ullage.gpus.instances import instance_of
from ullage.inputs.files import LineError, invalid_file, quoted, read_text
from ullage.inputs.numbers import proven_decimal_mark, read_number
from ullage.inputs.prices.headings import Basis, basis_in
from ullage.inputs.prices.money import currency_in, number_in, period_in, same_unit, words_of
from ullage.inputs.prices.rows import PriceRow, read_rows
from ullage.inputs.tables import clean, is_total
from ullage.sizing.splits import MOST_GPUS

_FLAGS = ("yes", "no", "true", "false")
_COUNT_BEFORE = re.compile(r"(?P<count>[0-9]{1,2}) ?[x\u00d7*] ?(?P<gpu>.+)", re.I)
_COUNT_AFTER = re.compile(r"(?P<gpu>.+?)( \(?[x\u00d7*] ?|:)(?P<count>[0-9]{1,2})\)?", re.I)


@dataclass(frozen=True)
class Price:
    line: int
    gpu: str
    per_gpu: float | None
    provider: str | None = None
    instance_gpus: int | None = None
    memory: str = ""
    """As written in a memory column, to tell the sizes of one card apart."""


@dataclass(frozen=True)
class PriceList:
    prices: list[Price] = field(default_factory=list)
    currency: str | None = None
    period: str | None = None


class _Quote(NamedTuple):
    """A row's GPU and price, as written."""

    row: PriceRow
    gpu: str
    heading: str
    price: str
    number: str | None


def read_prices(
    path: str,
    column: str | None = None,
    basis: Basis | None = None,
    decimal_mark: str | None = None,
) -> PriceList:
    """`column` picks one of several prices, and `basis` settles what a price is for."""
    try:
        rows = read_rows(read_text(path, MIB), path)
        quotes = [quote for row in rows if (quote := _quote(row, column))]
        priced = [quote for quote in quotes if quote.number]
        mark = decimal_mark or proven_decimal_mark(quote.number or "" for quote in priced)
        price_list = PriceList(
            [_price(quote, mark, basis) for quote in quotes],
            _only_unit(priced, "currency", currency_in),
            _only_unit(priced, "period", period_in),
        )
    except LineError as error:
        raise error.refusal(path) from None
    if not priced:
        raise invalid_file(
            path,
            "holds no prices. Write a header such as `GPU,Price per hour` "
            "with a row for each GPU, or YAML such as `- {gpu: L4, pricePerHour: 0.80}`. "
            "For a price under another heading, use --price-column",
        )
    return price_list


def _quote(row: PriceRow, column: str | None) -> _Quote | None:
    """None for a row that offers nothing, such as a total or a note under the table."""
    gpu, instance = row.text("gpu"), row.text("instance")
    if not row.under("gpu"):
        gpu = instance if instance_of(instance) else row.text("name") or instance
    if any(is_total(value) for value in (gpu, row.cells[0][1])):
        return None
    heading, price = _price_cell(row, column)
    number = number_in(price)
    if not (number or _could_name_a_gpu(gpu)):
        return None
    if not number and re.search("[0-9]", price):
        raise _not_a_price(row, price)
    return _Quote(row, gpu, heading, price, number)


def _could_name_a_gpu(text: str) -> bool:
    has_model_number = re.search(r"(?i)[a-z][0-9]|rtx", text)
    is_prose = ": " in text or len(text.split()) > (7 if has_model_number else 3)
    return bool(re.search("[0-9]", text)) and not is_prose


def _price_cell(row: PriceRow, column: str | None) -> tuple[str, str]:
    cells = [cell for cell in row.under("price") if cell[1].lower() not in _FLAGS]
    if column:
        wanted = set(words_of(column))
        cells = [cell for cell in row.cells if cell[0].lower() == column.lower()] or [
            cell for cell in row.cells if wanted and wanted <= set(words_of(cell[0]))
        ]
        if not cells:
            headings = ", ".join(quoted(heading) for heading, _ in row.cells if heading)
            problem = f"no column is called {quoted(column)}. Give --price-column one of {headings}"
            raise LineError(row.line, problem)
    if len(cells) > 1:
        prices = " and ".join(f"{quoted(value)} under {quoted(name)}" for name, value in cells[:4])
        raise LineError(row.line, f"more than one price: {prices}. Keep one", "--price-column")
    return (cells[0][0], clean(cells[0][1])) if cells else ("", "")


def _not_a_price(row: PriceRow, text: str) -> LineError:
    fix = "Write one number above zero, such as 0.80 or $0.80/hr, or leave it empty"
    return LineError(row.line, f"{quoted(text)} is not a price. {fix}")


def _only_unit(quotes: list[_Quote], kind: str, unit_in: Callable[[str], str | None]) -> str | None:
    def units(quote: _Quote) -> Iterator[tuple[str, str | None]]:
        stated = quote.row.text(kind)
        yield from ((text, unit_in(text)) for text in (quote.heading, quote.price))
        # A currency column may hold a code that is not known here.
        yield stated, unit_in(stated) or (stated.upper() if kind == "currency" else None)

    line_by_unit: dict[str, int] = {}
    for quote in quotes:
        for text, unit in units(quote):
            if not unit:
                continue
            if other := next((known for known in line_by_unit if not same_unit(unit, known)), None):
                raise LineError(
                    quote.row.line,
                    f"{quoted(text)} gives the {kind} {unit}, but line {line_by_unit[other]} has "
                    f"{other}. Convert the list to one {kind}",
                )
            line_by_unit.setdefault(unit, quote.row.line)
    return max(line_by_unit, key=len, default=None)


def _price(quote: _Quote, decimal_mark: str | None, basis: Basis | None) -> Price:
    row, per_gpu = quote.row, None
    gpu, count = _gpu_and_count(quote)
    if quote.number:
        usual_mark = "." if row.has_decimal_points and "." in quote.number else None
        amount = read_number(row.line, quote.number, decimal_mark or usual_mark)
        if amount is None or not 1e-9 <= amount <= 1e12:
            raise _not_a_price(row, quote.price)
        per_gpu = amount / _gpus_paid_for(quote, count, basis)
    labels = [value for role in ("provider", "instance", "name") for _, value in row.under(role)]
    labels = [label for label in labels if clean(label) not in ("", quote.gpu)]
    provider = " ".join([*labels, gpu] if instance_of(gpu) else labels)
    return Price(row.line, gpu, per_gpu, provider or None, count, row.text("memory"))


def _gpu_and_count(quote: _Quote) -> tuple[str, int | None]:
    """A count column, a name such as `8x H100` and an instance type may each give the count."""
    row, gpu, counts = quote.row, quote.gpu, []
    if named := _COUNT_BEFORE.fullmatch(gpu) or _COUNT_AFTER.fullmatch(gpu):
        gpu, counts = named["gpu"], [named["count"]]
    if not _could_name_a_gpu(gpu):
        counts = []
    elif written := row.text("count"):
        counts.append(re.sub(r"(?i)^x ?|[.,]0+$| ?(x|gpus?)$", "", written))
    for count in counts:
        if not (re.fullmatch("[0-9]{1,2}", count) and 1 <= int(count) <= MOST_GPUS):
            problem = f"{quoted(count)} is not a count of GPUs. Write one from 1 to {MOST_GPUS}"
            raise LineError(row.line, problem)
    instance = instance_of(gpu) or (None if counts else instance_of(row.text("instance")))
    numbers = [*([instance.gpus] if instance else []), *map(int, counts)]
    if len(set(numbers)) > 1:
        problem = f"{quoted(quote.gpu)} has {counted(numbers[0], 'GPU')}, not {numbers[-1]}"
        raise LineError(row.line, f"{problem}. Correct the count or leave it out")
    return gpu, numbers[0] if numbers else None


def _gpus_paid_for(quote: _Quote, count: int | None, basis: Basis | None) -> int:
    row, price = quote.row, quoted(quote.price)
    stated = map(basis_in, (quote.price, row.text("period"), quote.heading))
    basis = basis or next(filter(None, stated), None)
    if not basis and count and (instance_of(quote.gpu) or row.text("instance")):
        basis = "instance"
    if basis == "instance" and not count and _could_name_a_gpu(quote.gpu):
        problem = f"{price} is for an instance of an unknown number of GPUs. Add a column Count"
        raise LineError(row.line, problem, "--price-per gpu")
    if not basis and count and count > 1:
        problem = f"{price} could be for one GPU or for all {count}. Say which in the heading"
        raise LineError(row.line, problem, "--price-per gpu or --price-per instance")
    return (count or 1) if basis == "instance" else 1
