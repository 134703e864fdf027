"""From a file to prices for one GPU, in one currency and for one period."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import eq

from ullage.api.refusal import Refusal
from ullage.api.units import counted
from ullage.gpus.instances import Instance, instance_of
from ullage.inputs.files import file_label, invalid_file, read_text
from ullage.inputs.prices.headings import Basis, basis_in, read_heading
from ullage.inputs.prices.lines import Line, LineError, read_lines
from ullage.inputs.prices.units import (
    Amount,
    currency_in,
    period_in,
    plain,
    read_amount,
    same_currency,
    words_of,
)
from ullage.sizing.splits import MOST_GPUS

_MOST_FILE_BYTES = 1024**2
_LONGEST_QUOTE = 60
_FLAGS = ("yes", "no", "true", "false")
_SUMMARY = re.compile(r"(grand |sub-?)?total|sum|average|mean", re.IGNORECASE)
_TIMES = "[x\u00d7*]"
_COUNTED_GPU = (
    re.compile(rf"(?P<count>[0-9]{{1,2}}) ?{_TIMES} ?(?P<gpu>.+)", re.IGNORECASE),
    re.compile(rf"(?P<gpu>.+?)(?: \(?{_TIMES} ?|:)(?P<count>[0-9]{{1,2}})\)?", re.IGNORECASE),
)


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


@dataclass(frozen=True)
class _Entry:
    line: Line
    gpu: str
    heading: str
    written: str
    amount: Amount | None

    @property
    def instance(self) -> Instance | None:
        """The known instance type that the line is about."""
        return instance_of(self.gpu) or instance_of(self.line.text("instance"))


def read_prices(path: str, column: str | None = None, basis: Basis | None = None) -> PriceList:
    """`column` picks one of several prices, and `basis` settles what a price is for."""
    text = read_text(path, _MOST_FILE_BYTES)
    try:
        entries = [found for line in read_lines(text, path) if (found := _entry(line, column))]
        price_list = _price_list(entries, basis)
    except LineError as error:
        raise Refusal("InvalidFile", f"{file_label(path)}, {error}.") from None
    if all(price.per_gpu is None for price in price_list.prices):
        raise invalid_file(
            path,
            "holds no prices. Write a header such as `GPU,Price per hour` "
            "with a row for each GPU, or YAML such as `- {gpu: L4, pricePerHour: 0.80}`",
        )
    return price_list


def quoted(text: str) -> str:
    return f"'{text}'" if len(text) <= _LONGEST_QUOTE else f"'{text[:_LONGEST_QUOTE]}...'"


def _entry(line: Line, column: str | None) -> _Entry | None:
    """None for a line that offers nothing, such as a total or a note under the table."""
    gpu = _gpu_cell(line)
    if _SUMMARY.fullmatch(gpu.rstrip(":")):
        return None
    heading, written = _price_cell(line, column)
    amount = None
    if re.search("[0-9]", written):
        try:
            amount = read_amount(written)
        except ValueError as error:
            if _could_name_a_gpu(gpu):
                raise LineError(line.number, f"{quoted(written)} {error}") from None
    is_entry = amount or _could_name_a_gpu(gpu)
    return _Entry(line, gpu, heading, written, amount) if is_entry else None


def _gpu_cell(line: Line) -> str:
    if line.under("gpu"):
        return line.text("gpu")
    instance = line.text("instance")
    return instance if instance_of(instance) else line.text("name") or instance


def _could_name_a_gpu(text: str) -> bool:
    has_model_number = re.search(r"(?i)[a-z][0-9]|rtx", text)
    is_prose = ": " in text or len(text.split()) > (7 if has_model_number else 3)
    return bool(re.search("[0-9]", text)) and not is_prose


def _price_cell(line: Line, column: str | None) -> tuple[str, str]:
    cells = [cell for cell in line.under("price") if cell[1].lower() not in _FLAGS]
    if column:
        wanted = words_of(column)
        cells = [cell for cell in line.values if cell[0].lower() == column.lower()] or [
            cell for cell in line.values if wanted and set(wanted) <= set(words_of(cell[0]))
        ]
        if not cells:
            headings = ", ".join(quoted(heading) for heading, _ in line.values if heading)
            problem = f"no column is called {quoted(column)}. Give --price-column one of {headings}"
            raise LineError(line.number, problem)
    if len(cells) > 1:
        prices = " and ".join(f"{quoted(value)} under {quoted(name)}" for name, value in cells[:4])
        raise LineError(
            line.number, f"more than one price: {prices}. Choose a heading with --price-column"
        )
    return (cells[0][0], plain(cells[0][1])) if cells else ("", "")


def _price_list(entries: list[_Entry], basis: Basis | None) -> PriceList:
    priced = [entry for entry in entries if entry.amount]
    currency = _only("currency", _units(priced, "currency", currency_in), same_currency)
    period = _only("period", _units(priced, "period", period_in), eq)
    marks = {entry.amount.decimal_mark for entry in entries if entry.amount} - {None}
    return PriceList([_price(entry, marks, basis) for entry in entries], currency, period)


def _units(
    entries: list[_Entry], role: str, unit_in: Callable[[str], str | None]
) -> Iterator[tuple[int, str, str]]:
    for entry in entries:
        stated = entry.line.text(role)
        for text in (entry.heading, stated, entry.written):
            # A currency column may hold a code that is not known here.
            unknown_code = text.upper() if role == "currency" and text is stated else None
            if unit := unit_in(text) or unknown_code:
                yield entry.line.number, text, unit


def _only(
    kind: str, units: Iterable[tuple[int, str, str]], agree: Callable[[str, str], bool]
) -> str | None:
    line_by_unit: dict[str, int] = {}
    for number, text, unit in units:
        for other, other_number in line_by_unit.items():
            if not agree(unit, other):
                raise LineError(
                    number,
                    f"{quoted(text)} gives the {kind} {unit}, but line {other_number} has "
                    f"{other}. Convert the list to one {kind}",
                )
        line_by_unit.setdefault(unit, number)
    return max(line_by_unit, key=len, default=None)


def _price(entry: _Entry, decimal_marks: set[str | None], basis: Basis | None) -> Price:
    line = entry.line
    gpu, count = _gpu_and_count(entry)
    per_gpu = None
    if entry.amount:
        usual = "." if line.point_is_decimal and "." in entry.amount.digits else None
        marks = decimal_marks or {usual}
        mark = next(iter(marks)) if len(marks) == 1 else None
        try:
            value = entry.amount.value(mark)
        except ValueError as error:
            raise LineError(line.number, f"{quoted(entry.written)} {error}") from None
        per_gpu = value / _gpus_paid_for(entry, count, basis)
    roles = ("provider", "instance", "name")
    names = [
        value
        for role in roles
        for _, value in line.under(role)
        if plain(value) not in ("", entry.gpu)
    ]
    if instance_of(gpu):
        names.append(gpu)
    return Price(line.number, gpu, per_gpu, " ".join(names) or None, count, line.text("memory"))


def _gpu_and_count(entry: _Entry) -> tuple[str, int | None]:
    gpu, written = entry.gpu, entry.line.text("count")
    named = next(filter(None, (pattern.fullmatch(gpu) for pattern in _COUNTED_GPU)), None)
    if named:
        gpu, written = named["gpu"], written or named["count"]
    if not written or not _could_name_a_gpu(gpu):
        return gpu, entry.instance.gpus if entry.instance else None
    match = re.fullmatch(rf"{_TIMES}? ?([0-9]{{1,2}})([.,]0+)? ?({_TIMES}|gpus?)?", written.lower())
    if not match or not 1 <= int(match[1]) <= MOST_GPUS:
        problem = f"{quoted(written)} is not a count of GPUs. Write one from 1 to {MOST_GPUS}"
        raise LineError(entry.line.number, problem)
    if named and int(named["count"]) != int(match[1]):
        problem = f"{quoted(entry.gpu)} disagrees with the count {written}. Keep one of them"
        raise LineError(entry.line.number, problem)
    if (instance := instance_of(gpu)) and instance.gpus != int(match[1]):
        problem = f"{instance.name} has {counted(instance.gpus, 'GPU')}, not {match[1]}"
        raise LineError(entry.line.number, f"{problem}. Correct the count or leave it out")
    return gpu, int(match[1])


def _gpus_paid_for(entry: _Entry, count: int | None, basis: Basis | None) -> int:
    line = entry.line
    stated = (basis_in(entry.written), basis_in(line.text("period")))
    basis = basis or next(filter(None, stated), None) or read_heading(entry.heading).basis
    if not basis and count and (entry.instance or line.text("instance")):
        basis = Basis.INSTANCE
    if basis is Basis.INSTANCE and not count and _could_name_a_gpu(entry.gpu):
        raise LineError(
            line.number,
            f"{quoted(entry.written)} is for an instance of an unknown number of GPUs. Give that "
            "in a column called Count, or use --price-per gpu",
        )
    if not basis and count and count > 1:
        raise LineError(
            line.number,
            f"{quoted(entry.written)} could be the price of one GPU or of all {count}. Use "
            "--price-per gpu or --price-per instance, or say which in the price's heading",
        )
    return (count or 1) if basis is Basis.INSTANCE else 1
