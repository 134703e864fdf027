"""From a table or YAML to prices for one GPU, in one currency and for one period."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import yaml

from ullage.api.units import MIB, counted
from ullage.gpus.instances import instance_of
from ullage.inputs import price_words
from ullage.inputs.documents import line_of, yaml_nodes
from ullage.inputs.files import LineError, invalid_file, quoted, read_text
from ullage.inputs.price_words import number_in, role_of, same_unit, words_of
from ullage.inputs.tables import TOTAL, Table, clean, proven_decimal_mark, read_number, read_table
from ullage.sizing.splits import MOST_GPUS

_Row = tuple[int, list[tuple[str, str]]]
"""A line of a table or an entry in YAML: its line, and each heading with its value."""

_GPU_ROLES = {"gpu", "instance", "name"}
_WRAPPER_KEYS = {"data", "items", "offers", "gpus", "cards", "results", "rows", "records"}
_COUNT_BEFORE = re.compile(r"(?P<count>[0-9]{1,2}) ?[x\u00d7*] ?(?P<gpu>.+)", re.I)
_COUNT_AFTER = re.compile(r"(?P<gpu>.+?)( \(?[x\u00d7*] ?|:)(?P<count>[0-9]{1,2})\)?", re.I)
_ENTRY = "`- {gpu: L4, provider: Example, pricePerHour: 0.80}`"


@dataclass(frozen=True)
class Price:
    line: int
    gpu: str
    per_gpu: float | None
    provider: str | None
    instance_gpus: int | None
    memory: str
    """As written in a memory column, to tell the sizes of one card apart."""


@dataclass(frozen=True)
class PriceList:
    prices: list[Price]
    currency: str | None
    period: str | None
    ignored_headings: tuple[str, ...] = ()


def read_prices(
    path: str, column: str | None = None, basis: str | None = None, decimal_mark: str | None = None
) -> PriceList:
    """`column` picks one of several prices, and `basis` says that they are per gpu or instance."""
    try:
        rows, has_decimal_points = _read_rows(path)
        offers = [offer for row in rows if (offer := _Offer(row, column)).is_real]
        priced = [offer for offer in offers if offer.number]
        mark = decimal_mark or proven_decimal_mark(offer.number for offer in priced)
        prices = [offer.read(mark, has_decimal_points, basis) for offer in offers]
        currency = _only_unit(priced, "currency", price_words.currency_in)
        period = _only_unit(priced, "period", price_words.period_in)
    except LineError as error:
        raise error.refusal(path) from None
    if not priced:
        raise invalid_file(
            path,
            "holds no prices. Write a header such as `GPU,Price per hour` with a row for each GPU, "
            f"or YAML such as {_ENTRY}. For a price under another heading, use --price-column",
        )
    ignored = dict.fromkeys(name for offer in priced for name, _ in offer.unused if name)
    return PriceList(prices, currency, period, tuple(ignored))


class _Offer:
    """A row's GPU and price, as written."""

    def __init__(self, row: _Row, column: str | None) -> None:
        self.line, self.cells = row
        self.gpu, instance = self.text("gpu"), self.text("instance")
        if not self._under("gpu"):
            self.gpu = instance if instance_of(instance) else self.text("name") or instance
        self.heading, self.price = self._price_cell(column)
        self.unused = [cell for cell in self._under(None) if cell[0] != self.heading]
        self.number = number_in(self.price) or ""
        is_total = TOTAL.fullmatch(self.gpu) or TOTAL.fullmatch(self.cells[0][1])
        self.is_real = not is_total and bool(self.number or _could_name_a_gpu(self.gpu))
        """False for a total, and for a note under the table."""

    def text(self, role: str) -> str:
        return next((clean(value) for _, value in self._under(role) if value), "")

    def read(self, decimal_mark: str | None, has_decimal_points: bool, basis: str | None) -> Price:
        gpu, count = self._gpu_and_count()
        per_gpu = None
        if re.search(r"\d", self.price):
            usual_mark = "." if has_decimal_points and "." in self.number else None
            amount = read_number(self.line, self.number, decimal_mark or usual_mark)
            if amount is None or not 1e-9 <= amount <= 1e12:
                fix = "Write one number above zero, such as 0.80 or $0.80/hr, or leave it empty"
                raise LineError(self.line, f"{quoted(self.price)} is not a price. {fix}")
            per_gpu = amount / self._gpus_paid_for(count, basis)
        cells = self._under("provider") + self._under("instance") + self._under("name")
        labels = [label for _, label in cells if clean(label) not in ("", self.gpu)]
        provider = " ".join([*labels, gpu] if instance_of(gpu) else labels)
        return Price(self.line, gpu, per_gpu, provider or None, count, self.text("memory"))

    def _under(self, role: str | None) -> list[tuple[str, str]]:
        return [cell for cell in self.cells if role_of(cell[0]) == role]

    def _price_cell(self, column: str | None) -> tuple[str, str]:
        cells = self._under("price")
        if column:
            wanted = set(words_of(column))
            alike = [cell for cell in self.cells if wanted and wanted <= set(words_of(cell[0]))]
            cells = [cell for cell in self.cells if cell[0].lower() == column.lower()] or alike
            if not cells:
                among = ", ".join(quoted(heading) for heading, _ in self.cells if heading)
                problem = (
                    f"no column is called {quoted(column)}. Give --price-column one of {among}"
                )
                raise LineError(self.line, problem)
        if len(cells) > 1:
            found = " and ".join(f"{quoted(cell)} under {quoted(name)}" for name, cell in cells[:4])
            raise LineError(self.line, f"more than one price: {found}. Keep one", "--price-column")
        if cells and not column and not price_words.is_surely_price(*cells[0]):
            problem = f"{quoted(cells[0][0])} may not be a price. Name the price's column Price"
            raise LineError(self.line, problem, "--price-column")
        return (cells[0][0], clean(cells[0][1])) if cells else ("", "")

    def _gpu_and_count(self) -> tuple[str, int | None]:
        """A count column, a name such as `8x H100` and an instance type may each give the count."""
        gpu, counts = self.gpu, []
        if named := _COUNT_BEFORE.fullmatch(gpu) or _COUNT_AFTER.fullmatch(gpu):
            gpu, counts = named["gpu"], [named["count"]]
        if not _could_name_a_gpu(gpu):
            counts = []
        elif written := self.text("count"):
            counts.append(re.sub(r"(?i)^x ?|[.,]0+$| ?(x|gpus?)$", "", written))
        for count in counts:
            if not (re.fullmatch("[0-9]{1,2}", count) and 1 <= int(count) <= MOST_GPUS):
                problem = f"{quoted(count)} is not a count of GPUs. Write one from 1 to {MOST_GPUS}"
                raise LineError(self.line, problem)
        instance = instance_of(gpu) or (None if counts else instance_of(self.text("instance")))
        numbers = [*([instance.gpus] if instance else []), *map(int, counts)]
        if len(set(numbers)) > 1:
            problem = f"{quoted(self.gpu)} has {counted(numbers[0], 'GPU')}, not {numbers[-1]}"
            raise LineError(self.line, f"{problem}. Correct the count or leave it out")
        return gpu, numbers[0] if numbers else None

    def _gpus_paid_for(self, count: int | None, basis: str | None) -> int:
        stated = map(price_words.basis_in, (self.price, self.text("period"), self.heading))
        basis, price = basis or next(filter(None, stated), None), quoted(self.price)
        if not basis and count and (instance_of(self.gpu) or self.text("instance")):
            basis = "instance"
        if basis == "instance" and not count and _could_name_a_gpu(self.gpu):
            problem = f"{price} is for an instance of an unknown number of GPUs. Add a column Count"
            raise LineError(self.line, problem, "--price-per gpu")
        for heading, cell in [] if basis or count else self.unused:
            is_row_number = heading == self.cells[0][0] == "#"
            if price_words.may_count_gpus(heading, cell) and not is_row_number:
                problem = f"{quoted(heading)} may count the GPUs that {price} pays for"
                raise LineError(self.line, f"{problem}. Name it Count", "--price-per gpu")
        if not basis and count and count > 1:
            problem = f"{price} could be for one GPU or for all {count}. Say which in the heading"
            raise LineError(self.line, problem, "--price-per gpu or --price-per instance")
        return (count or 1) if basis == "instance" else 1


def _could_name_a_gpu(text: str) -> bool:
    has_model_number = re.search(r"(?i)[a-z][0-9]|rtx", text)
    is_prose = ": " in text or len(text.split()) > (7 if has_model_number else 3)
    return bool(re.search("[0-9]", text)) and not is_prose


def _only_unit(offers: list[_Offer], kind: str, unit_in: Callable[[str], str | None]) -> str | None:
    line_by_unit: dict[str, int] = {}
    for offer in offers:
        stated = offer.text(kind)
        for text in filter(None, (offer.heading, offer.price, stated)):
            # A currency column may hold a code that is not known here.
            unit = unit_in(text) or (text.upper() if (kind, text) == ("currency", stated) else "")
            if not unit:
                continue
            for other, line in line_by_unit.items():
                if not same_unit(unit, other):
                    problem = f"{quoted(text)} gives the {kind} {unit}, but line {line} has {other}"
                    raise LineError(offer.line, f"{problem}. Convert the list to one {kind}")
            line_by_unit.setdefault(unit, offer.line)
    return max(line_by_unit, key=len, default=None)


def _read_rows(path: str) -> tuple[list[_Row], bool]:
    """Also tells whether 1.234 is a fraction. Without commas between cells, it may be 1234."""
    text, suffix = read_text(path, MIB), path.lower().rpartition(".")[2]
    table = None if suffix in ("yaml", "yml", "json") else read_table(text, _known_columns)
    if table and _known_columns(table.headings):
        return list(_table_rows(table)), table.separator == ","
    documents = () if suffix in ("csv", "tsv") else yaml_nodes(text)
    return [row for document in documents for row in _yaml_rows(document, {}, "price")], True


def _as_typed(cell: str) -> str:
    """On one line, and without the `="..."` or `'` by which exports keep a cell as text."""
    return re.sub(r"""^="(.*)"$|^'""", r"\1", " ".join(cell.split()))


def _known_columns(headings: list[str]) -> int:
    roles = set(map(role_of, headings)) - {None}
    return len(roles) if roles & _GPU_ROLES else 0


def _table_rows(table: Table) -> Iterator[_Row]:
    headings = [clean(_as_typed(heading)) for heading in table.headings]
    for line, cells in table.rows:
        if _known_columns(cells) > 1 and not re.search("[0-9]", "".join(cells)):
            raise LineError(line, "a second header differs from the first. Keep to one table")
        if cells[0].startswith("#"):
            continue
        if len(cells) > len(headings) and any(map(number_in, cells)):
            problem = f"{quoted(table.separator.join(cells))} has more cells than the header"
            raise LineError(line, f"{problem}. Put a cell with a {table.separator!r} in quotes")
        yield line, list(zip(headings, map(_as_typed, cells), strict=False))


def _yaml_rows(node: yaml.Node, shared: dict[str, str], price_key: str) -> Iterator[_Row]:
    """Values such as `currency` hold for all the prices beside them."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _yaml_rows(item, shared, price_key)
    if not isinstance(node, yaml.MappingNode):
        return
    nodes = {clean(key.value): value for key, value in node.value}
    values = {
        key: "" if value.value in ("~", "null") else _as_typed(value.value)
        for key, value in nodes.items()
        if isinstance(value, yaml.ScalarNode)
    }
    roles = set(map(role_of, values))
    keys_are_gpus = any(re.search("[0-9]", key) for key in values)  # As in `L4: 0.80`.
    if "price" in roles or (roles & _GPU_ROLES and len(values) == len(nodes) and not keys_are_gpus):
        yield line_of(node), list((shared | values).items())
        return
    shared = shared | {key: values[key] for key in values if role_of(key) not in (None, "name")}
    for key, value in nodes.items():
        if key in values and keys_are_gpus and not role_of(key):
            yield line_of(value), [*shared.items(), ("gpu", key), (price_key, values[key])]
        elif role_of(key) == "price":
            yield from _yaml_rows(value, shared, key)
        elif key.lower() in _WRAPPER_KEYS:
            yield from _yaml_rows(value, shared, price_key)
        else:
            grouped = (_Offer(row, None) for row in _yaml_rows(value, {}, price_key))
            if any(offer.number or offer.text("gpu") for offer in grouped):
                problem = f"prices are grouped under {quoted(key)}. List them under `prices`"
                raise LineError(line_of(value), f"{problem}, each as {_ENTRY}")
