"""A table or a YAML document as lines of headed values."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import yaml

from ullage.inputs.prices.headings import is_header, names_gpus, read_heading
from ullage.inputs.prices.units import plain

_DELIMITERS = ",;\t|"
_Values = list[tuple[str, str]]


class LineError(Exception):
    """What is wrong with a line, and the fix."""

    def __init__(self, number: int, problem: str) -> None:
        super().__init__(f"line {number}: {problem}")


@dataclass(frozen=True)
class Line:
    number: int
    values: _Values
    point_is_decimal: bool = True
    """False where the file may come from a locale that writes 1.234 for 1234."""

    def under(self, role: str) -> _Values:
        return [pair for pair in self.values if read_heading(pair[0]).role == role]

    def text(self, role: str) -> str:
        return next((plain(value) for _, value in self.under(role) if value), "")


def read_lines(text: str, path: str) -> list[Line]:
    """No lines means that no header and no entries were found."""
    if path.lower().endswith((".csv", ".tsv")):
        return _table_lines(text)
    try:
        # JSON may be indented with tabs, which YAML does not allow.
        is_json = text.lstrip().startswith(("[", "{"))
        documents = list(yaml.compose_all(text.expandtabs(1) if is_json else text, yaml.SafeLoader))
        lines = [line for document in documents for line in _yaml_lines(document, [])]
    except yaml.YAMLError as error:
        is_yaml = path.lower().endswith((".yaml", ".yml", ".json"))
        if not is_yaml and (lines := _table_lines(text)):
            return lines
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "a character that YAML does not allow"
        raise LineError(mark.line + 1 if mark else 1, f"not valid YAML: {problem}") from None
    except RecursionError:
        raise LineError(1, "nested too deeply. Write a flat list of GPUs and prices") from None
    return lines or _table_lines(text)


def _clean(cell: str) -> str:
    # Exports keep a cell as text by writing ="..." or a leading apostrophe.
    return re.sub(r"""^="(.*)"$|^'""", r"\1", " ".join(cell.split()))


def _table_lines(text: str) -> list[Line]:
    """The delimiter is the one that makes a header of some line, so `sep=` needs no reading."""
    tables = [_lines_under_header(text, delimiter) for delimiter in _DELIMITERS]
    return next((lines for lines in tables if lines), [])


def _lines_under_header(text: str, delimiter: str) -> list[Line]:
    header: list[str] = []
    lines = []
    for number, cells in _records(text, delimiter):
        filled = [cell for cell in cells if cell]
        if is_header(cells) and not (header and re.search("[0-9]", "".join(cells))):
            header = cells
        elif header and filled and not filled[0].startswith("#"):
            if delimiter == ",":
                _check_width(number, header, cells)
            padded = cells + [""] * len(header)
            lines.append(Line(number, list(zip(header, padded, strict=False)), delimiter == ","))
    return lines


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if any(cell.count("\n") and cell.count(delimiter) > 1 for cell in cells[-1:]):
                _check_quotes(number, text, reader.line_num)
            yield number, [_clean(cell) for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise LineError(number, f"not valid CSV: {error}") from None


def _check_quotes(number: int, text: str, last_line: int) -> None:
    """An open quote would swallow the rows below it."""
    if "".join(text.splitlines()[number - 1 : last_line]).count('"') % 2:
        raise LineError(number, "a quote is opened and never closed. Close it or remove it")


def _check_width(number: int, header: list[str], cells: list[str]) -> None:
    width = max(place for place, heading in enumerate(header, start=1) if heading)
    if not any(cells[width:]):
        return
    for heading, cell, following in zip(header, cells, cells[1:], strict=False):
        if read_heading(heading).role == "price" and re.search(r"\d,\d", f"{cell},{following}"):
            raise LineError(
                number,
                f"more cells than the header has, around '{cell},{following}'. Put a price that "
                "holds a comma in quotes",
            )


def _yaml_lines(node: yaml.Node, inherited: _Values) -> Iterator[Line]:
    """Entries at any depth. Values such as `currency` hold for everything beside them."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _yaml_lines(item, inherited)
    if not isinstance(node, yaml.MappingNode):
        return
    _check_keys(node)
    yaml.SafeLoader("").flatten_mapping(node)
    # Merged keys give way to the mapping's own, or an alias of it would seem to repeat them.
    node.value = list({_scalar(key): (key, value) for key, value in node.value}.values())
    pairs = [(_scalar(key), key.start_mark.line + 1, value) for key, value in node.value]
    scalars = [(key, _scalar(value)) for key, _, value in pairs if _is_scalar(value)]
    described = [pair for pair in scalars if read_heading(pair[0]).role]
    keys = [key for key, _ in scalars]
    has_price = any(read_heading(key).role == "price" for key in keys)
    is_leaf = len(scalars) == len(pairs)
    if has_price or (is_leaf and names_gpus(keys) and not _looks_like_prices(scalars)):
        # An entry's own value wins over one that is inherited.
        yield Line(node.start_mark.line + 1, list(dict([*inherited, *scalars]).items()))
        return
    shared = [*inherited, *(pair for pair in described if read_heading(pair[0]).role != "name")]
    for key, number, value in pairs:
        role = read_heading(key).role
        if not _is_scalar(value):
            yield from _yaml_lines(value, [*shared, *_context_of(key, role)])
        elif not role and _looks_like_prices(scalars):
            heading = next((text for name, text in reversed(shared) if name == ""), "price")
            yield Line(number, [*shared, ("gpu", key), (heading, _scalar(value))])


def _check_keys(node: yaml.MappingNode) -> None:
    """YAML would keep the last value, and a price would be lost unseen."""
    keys = set()
    for key, _ in node.value:
        if (name := _scalar(key)) in keys:
            problem = f"{name[:60]!r} is given twice. Give each price its own `- gpu:` entry"
            raise LineError(key.start_mark.line + 1, problem)
        keys.add(name)


def _context_of(key: str, role: str | None) -> _Values:
    """What a key says about the entries under it: their heading, their GPU or their provider."""
    if role:
        return [("", key)] if role == "price" else []
    if key in ("items", "list", "offers", "instances", "data", "spec", "providers"):
        return []
    return [("name" if re.search("[0-9]", key) else "provider", key)]


def _looks_like_prices(scalars: _Values) -> bool:
    """Whether the keys are GPUs, as in `L4: 0.80`."""
    return any(re.search("[0-9]", key) for key, _ in scalars)


def _is_scalar(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode)


def _scalar(node: yaml.Node) -> str:
    return _clean(node.value) if _is_scalar(node) and not node.tag.endswith(":null") else ""
