"""Kubernetes objects from files, as kubectl, editors and shells save them."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from ullage.api.base import Json
from ullage.api.refusal import Refusal
from ullage.api.resource import explain
from ullage.api.text import decode_text
from ullage.inputs.strict_yaml import RepeatedKeyError, load_documents

STANDARD_INPUT = "-"
MOST_FILE_BYTES = 256 * 1024**2

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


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


def file_label(path: str) -> str:
    return "Standard input" if path == STANDARD_INPUT else path


def read_objects(path: str) -> list[Json]:
    """Every object in a YAML or JSON file, with lists unpacked."""
    text = read_text(path)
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


def read_text(path: str, most_bytes: int = MOST_FILE_BYTES, other_encoding: str = "") -> str:
    """`other_encoding` is for a kind of file that programs still save in one."""
    try:
        if path == STANDARD_INPUT:
            data = sys.stdin.buffer.read(most_bytes + 1)
        else:
            with Path(path).open("rb") as file:
                data = file.read(most_bytes + 1)
    except OSError as error:
        raise invalid_file(path, f"cannot be read: {error.strerror}") from None
    if len(data) > most_bytes:
        raise invalid_file(path, f"is larger than {most_bytes // 1024**2} MiB")
    if data.startswith(_WORKBOOK_MARKS):
        raise invalid_file(path, "is a workbook or an archive, not text. Save a sheet as CSV")
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        if not other_encoding:
            problem = f"is not Unicode text (byte {error.start}). Save it as UTF-8"
            raise invalid_file(path, problem) from None
        text = data.decode(other_encoding, "replace")
    return text.removesuffix("\x1a")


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


def invalid_file(path: str, problem: str) -> Refusal:
    return Refusal("InvalidFile", f"{file_label(path)} {problem}.")
