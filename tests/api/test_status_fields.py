"""Every field of status is written by something, judged from the source."""

import ast
from functools import cache
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

import ullage
from ullage.api.status import LLMDeploymentStatus, Pins


def records_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
        for field in annotation.model_fields.values():
            yield from records_in(field.annotation)
    for argument in get_args(annotation):
        yield from records_in(argument)


@cache
def modules():
    """For each outside `api`: the names that it imports, and those that it gives a value."""
    found = []
    for path in Path(ullage.__file__).parent.rglob("*.py"):
        if path.parent.name != "api":
            nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
            keys = (key for node in nodes if isinstance(node, ast.Dict) for key in node.keys)
            given = {key.value for key in keys if isinstance(key, ast.Constant)}
            given |= {node.arg for node in nodes if isinstance(node, ast.keyword)}
            found.append(({node.name for node in nodes if isinstance(node, ast.alias)}, given))
    return found


@pytest.mark.parametrize(
    "record", dict.fromkeys(records_in(LLMDeploymentStatus)), ids=lambda record: record.__name__
)
def test_some_module_that_knows_a_record_sets_each_of_its_optional_fields(record):
    """A required one is set whenever the record is made."""
    kin = {each.__name__ for each in record.__mro__ if getattr(each, "model_fields", None)}
    kin |= {"AppliedPlan"} if record is Pins else set()  # a remedy reaches the pins through it
    written = {name for imported, given in modules() if imported & kin for name in given}
    optional = {name for name, field in record.model_fields.items() if not field.is_required()}
    assert optional - written == set()
