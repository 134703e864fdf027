"""YAML that refuses a repeated key, where PyYAML would keep the last value unseen."""

from typing import TYPE_CHECKING, Any

import yaml

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader
else:
    from yaml import CSafeLoader as SafeLoader

_MERGE_TAG = "tag:yaml.org,2002:merge"


class RepeatedKeyError(Exception):
    def __init__(self, key: str, first_line: int, line: int) -> None:
        super().__init__(f"repeats the key {key[:60]!r} of line {first_line} at line {line}")


class _Loader(SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._flattened: set[yaml.MappingNode] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Once only: afterwards a mapping also holds the merged keys that it overrides.
        if node not in self._flattened:
            self._flattened.add(node)
            _check_keys(node)
        super().flatten_mapping(node)


def load_documents(text: str) -> list[Any]:
    return list(yaml.load_all(text, _Loader))


def _check_keys(node: yaml.MappingNode) -> None:
    seen: dict[str, yaml.ScalarNode] = {}
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE_TAG:
            if first := seen.get(key.value):
                lines = first.start_mark.line + 1, key.start_mark.line + 1
                raise RepeatedKeyError(key.value, *lines)
            seen[key.value] = key
