"""A table or a YAML document as rows of headed values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from ullage.inputs.documents import line_of, yaml_nodes
from ullage.inputs.files import LineError, quoted
from ullage.inputs.prices.headings import role_of
from ullage.inputs.tables import Table, clean, read_table

_GPU_ROLES = {"gpu", "instance", "name"}
_PLAIN_GROUPS = ("items", "list", "offers", "instances", "data", "spec", "providers")


@dataclass(frozen=True)
class PriceRow:
    """A line of a table or an entry in YAML, as pairs of a heading and a value."""

    line: int
    cells: list[tuple[str, str]]
    has_decimal_points: bool = True
    """False where the file may come from a locale that writes 1.234 for 1234."""

    def under(self, role: str) -> list[tuple[str, str]]:
        return [cell for cell in self.cells if role_of(cell[0]) == role]

    def text(self, role: str) -> str:
        return next((clean(value) for _, value in self.under(role) if value), "")


def read_rows(text: str, path: str) -> list[PriceRow]:
    suffix = path.lower().rpartition(".")[2]
    table = None if suffix in ("yaml", "yml", "json") else read_table(text, _known_columns)
    if table and _known_columns(table.headings):
        return list(_table_rows(table))
    if suffix in ("csv", "tsv"):
        return []
    return [row for document in yaml_nodes(text) for row in _yaml_rows(document, {})]


def _as_typed(cell: str) -> str:
    """On one line, and without the `="..."` or `'` by which exports keep a cell as text."""
    return re.sub(r"""^="(.*)"$|^'""", r"\1", " ".join(cell.split()))


def _known_columns(headings: list[str]) -> int:
    roles = set(map(role_of, headings)) - {None}
    return len(roles) if roles & _GPU_ROLES else 0


def _table_rows(table: Table) -> Iterator[PriceRow]:
    headings = [clean(_as_typed(heading)) for heading in table.headings]
    for line, cells in table.rows:
        if _known_columns(cells) > 1 and not re.search("[0-9]", "".join(cells)):
            raise LineError(line, "a second header differs from the first. Keep to one table")
        for heading, cell, following in zip(headings, cells, cells[1:], strict=False):
            if (
                len(cells) > len(headings)
                and role_of(heading) == "price"
                and following[:1].isdigit()
            ):
                around = quoted(f"{cell}{table.separator}{following}")
                problem = f"more cells than the header has, around {around}. Put the cell in quotes"
                raise LineError(line, problem)
        if not cells[0].startswith("#"):
            pairs = zip(headings, map(_as_typed, cells), strict=False)
            yield PriceRow(line, list(pairs), table.separator == ",")


def _yaml_rows(node: yaml.Node, shared: dict[str, str], price: str = "price") -> Iterator[PriceRow]:
    """Entries at any depth. Values such as `currency` hold for everything beside them."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _yaml_rows(item, shared, price)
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
        yield PriceRow(line_of(node), list((shared | values).items()))
        return
    shared = shared | {key: values[key] for key in values if role_of(key) not in (None, "name")}
    for key, value in nodes.items():
        role = role_of(key)
        if key in values:
            if keys_are_gpus and not role:
                cells = [*shared.items(), ("gpu", key), (price, values[key])]
                yield PriceRow(line_of(value), cells)
        elif role or key in _PLAIN_GROUPS:
            yield from _yaml_rows(value, shared, key if role == "price" else price)
        else:
            label = "name" if re.search("[0-9]", key) else "provider"
            outer = shared.get(label, "") if label == "provider" else ""
            yield from _yaml_rows(value, shared | {label: f"{outer} {key}".strip()}, price)
