"""Kubernetes objects from files, as kubectl, editors and shells save them."""

import json
from collections.abc import Iterator
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from ullage.api.base import Json
from ullage.api.resource import explain
from ullage.inputs.files import invalid_file, read_text
from ullage.inputs.strict_yaml import RepeatedKeyError, load_documents

MOST_FILE_BYTES = 256 * 1024**2


class _NodeMetadata(BaseModel):
    labels: dict[str, Any] | None = None


class _NodeSpec(BaseModel):
    taints: list[dict[str, Any]] | None = None


class _NodeStatus(BaseModel):
    allocatable: dict[str, Any] | None = None
    capacity: dict[str, Any] | None = None


class _Node(BaseModel):
    """The structure that an API server guarantees and a file does not."""

    metadata: _NodeMetadata
    spec: _NodeSpec | None = None
    status: _NodeStatus | None = None


def read_objects(path: str) -> list[Json]:
    """Every object in a YAML or JSON file, with lists unpacked."""
    text = read_text(path, MOST_FILE_BYTES)
    try:
        objects = list(_unpack(_parse(text), path))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise invalid_file(path, f"is not valid JSON at {place}: {error.msg}") from None
    except RepeatedKeyError as error:
        fix = "Put a line of `---` between objects, or remove one of the two"
        raise invalid_file(path, f"{error}. {fix}") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own text quotes the line, which may hold a secret.
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise invalid_file(path, f"is not valid YAML{place}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise invalid_file(path, "holds a character or a value that YAML does not allow") from None
    if not text.strip():
        raise invalid_file(path, "is empty")
    return objects


def of_kind(objects: list[Json], kind: str) -> list[Json]:
    return [found for found in objects if found.get("kind") == kind]


def object_name(found: Json) -> str:
    metadata = found.get("metadata")
    return str(metadata.get("name", "")) if isinstance(metadata, dict) else ""


def checked_nodes(objects: list[Json], path: str) -> list[Json]:
    nodes = of_kind(objects, "Node")
    if not nodes:
        raise invalid_file(path, "holds no Node. Save the output of `kubectl get nodes -o yaml`")
    for node in nodes:
        try:
            _Node.model_validate(node)
        except ValidationError as error:
            cause = f"has a malformed Node {object_name(node)}: {explain(error)}"
            raise invalid_file(path, cause) from None
    return nodes


def _parse(text: str) -> list[Any]:
    if not text.lstrip().startswith(("{", "[")):
        return load_documents(text)
    try:
        return list(_parse_json_stream(text))
    except json.JSONDecodeError as error:
        try:
            return load_documents(text)  # YAML in flow style opens the same way.
        except yaml.YAMLError:
            raise error from None


def _parse_json_stream(text: str) -> Iterator[Any]:
    """`jq '.items[]'` writes one value after another."""
    decoder, position = json.JSONDecoder(), 0
    while position < len(text):
        if text[position].isspace():
            position += 1
        else:
            value, position = decoder.raw_decode(text, position)
            yield value


def _unpack(values: list[Any], path: str, item_kind: str = "") -> Iterator[Json]:
    for value in values:
        if isinstance(value, list):
            yield from _unpack(value, path, item_kind)
        elif isinstance(value, dict) and isinstance(value.get("items"), list):
            # The API's own lists name the kind once, as in NodeList.
            yield from _unpack(value["items"], path, str(value.get("kind")).removesuffix("List"))
        elif isinstance(value, dict):
            yield {"kind": item_kind, **value}
        elif value is not None:
            raise invalid_file(
                path, "holds plain text, not Kubernetes objects. With kubectl, add `-o yaml`"
            )
