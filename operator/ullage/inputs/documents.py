"""YAML and JSON from users: read as kubectl does, with line numbers, and in bounded memory."""

import json
import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import yaml

from ullage.api.yaml_text import unquoted_value
from ullage.inputs.files import LineError, quoted

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader
else:
    from yaml import CSafeLoader as SafeLoader

# What aliases may repeat, in characters. Each value counts for some more, since it takes memory.
_MOST_ALIASED_SIZE = 2_000_000
_VALUE_SIZE = 10
_UNQUOTED_TAG = "!unquoted"
_BETWEEN_JSON_VALUES = re.compile(r"(?:[\s,\[\]]+|(?:#|//|---)[^\r\n]*)*+")


def json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Values that follow each other, as in JSON Lines, or stand in an array. Each with its line."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN_JSON_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise LineError(None, f"not valid JSON at {place}: {error.msg}") from None
        except (ValueError, RecursionError):
            raise LineError(line, "an overlong number, or values nested too deeply") from None
        yield line, value


def yaml_values(text: str) -> Iterator[Any]:
    for node in yaml_nodes(text):
        try:
            yield _Loader("").construct_document(node)
        except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
            raise _not_yaml(error) from None


def yaml_nodes(text: str) -> Iterator[yaml.Node]:
    """Each document's tree, which keeps lines and values as written, with `<<` keys merged."""
    loader = _Loader(text)
    try:
        while loader.check_node():
            if node := loader.get_node():
                loader.check(node, {})
                yield node
    except yaml.YAMLError as error:
        raise _not_yaml(error) from None
    except RecursionError:
        raise LineError(None, "its values are nested too deeply") from None


def _not_yaml(error: Exception) -> LineError:
    # PyYAML's own text quotes the line, which may hold a secret.
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        place = f"line {mark.line + 1}, column {mark.column + 1}"
        return LineError(None, f"not valid YAML at {place}: {error.problem}")
    return LineError(None, "a character or a value that YAML does not allow")


class _Loader(SafeLoader):
    """Refuses what PyYAML lets pass: a repeated key, and aliases that grow without bound."""

    _aliased_size = 0.0

    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> Any:
        if kind is yaml.ScalarNode and implicit[0] and value != "<<":
            return _UNQUOTED_TAG
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]

    def check(self, node: yaml.Node, sizes: dict[yaml.Node, float]) -> float:
        """Returns the node's size with its aliases written out. An alias is a node seen again."""
        if node in sizes:
            self._aliased_size += sizes[node]
            if self._aliased_size > _MOST_ALIASED_SIZE:
                problem = "its aliases are nested or repeated too often. Write the values out"
                raise LineError(line_of(node), problem)
            return sizes[node]
        sizes[node] = math.inf  # For an alias inside its own anchor.
        if isinstance(node, yaml.MappingNode):
            size = sum(self.check(part, sizes) for pair in node.value for part in pair)
            _check_keys(node)
            self.flatten_mapping(node)
        elif isinstance(node, yaml.SequenceNode):
            size = sum(self.check(item, sizes) for item in node.value)
        else:
            size = len(node.value)
        sizes[node] = size + _VALUE_SIZE
        return sizes[node]


_Loader.add_constructor(_UNQUOTED_TAG, lambda _, node: unquoted_value(node.value))


def line_of(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _check_keys(node: yaml.MappingNode) -> None:
    seen: dict[str, yaml.Node] = {}
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise LineError(line_of(key), "a key is not text. Fill in any {{ template }} first")
        if key.value in seen:
            raise LineError(
                None,
                f"repeats the key {quoted(key.value)} of line {line_of(seen[key.value])} at line "
                f"{line_of(key)}. Put a line of `---` between objects, or remove one of the two",
            )
        if key.value != "<<":
            seen[key.value], key.tag = key, _Loader.DEFAULT_SCALAR_TAG
