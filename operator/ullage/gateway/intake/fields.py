"""Single fields, read as vLLM's pydantic models read them: "100" and 100.0 are both 100."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from ullage.gateway.http.errors import invalid_field
from ullage.gateway.intake.documents import Document

_WHOLE = TypeAdapter(int)
_FLAG = TypeAdapter(bool)
# Above any limit, and small enough to multiply and print.
_LARGEST_WHOLE = 2**40


def as_whole(value: object) -> int | None:
    try:
        return min(value if type(value) is int else _WHOLE.validate_python(value), _LARGEST_WHOLE)
    except ValidationError:
        return None


def read_whole(document: Document, name: str, least: int) -> int | None:
    if (value := document.get(name)) is None:
        return None
    whole = as_whole(value)
    if whole is None or whole < least:
        raise invalid_field(name, f"a whole number, {least} or more")
    return whole


def read_flag(document: Document, name: str) -> bool:
    value = document.get(name)
    if value is None or type(value) is bool:
        return bool(value)
    try:
        return _FLAG.validate_python(value)
    except ValidationError:
        raise invalid_field(name, "true or false") from None


def read_objects(value: Any, name: str) -> list[Document]:
    if not isinstance(value, list) or not set(map(type, value)) <= {dict}:
        raise invalid_field(name, "a list of objects")
    return value
