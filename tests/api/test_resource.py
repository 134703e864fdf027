import pytest

from samples import resource_with
from ullage.api.crd import build_crd
from ullage.api.digest import digest
from ullage.api.refusal import Refusal
from ullage.api.spec import GpuSpec
from ullage.api.units import parse_duration_seconds, parse_size_bytes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"contxt": {}}, "spec.contxt: is not a field here; did you mean context?"),
        ({"context": None}, "spec.context: is required"),
        ({"model": "Qwen/Qwen3-8B"}, "spec.model: must be a mapping of fields"),
        ({"gpu": {"memory": 24}}, "spec.gpu.memory: must be a size such as 24Gi or 26GB"),
        (
            {"engine": {"version": 0.33}},
            'spec.engine.version: must be a quoted version such as "0.33.0"',
        ),
        (
            {"engine": {"extraArgs": ["--seed", 1]}},
            "spec.engine.extraArgs[1]: should be a valid string",
        ),
    ],
)
def test_a_mistake_is_named_by_its_path(changes, message):
    with pytest.raises(Refusal) as refusal:
        resource_with(**changes)
    assert refusal.value.message == message


@pytest.mark.parametrize(
    ("text", "size_bytes"),
    [("24Gi", 24 * 2**30), ("24GiB", 24 * 2**30), ("26GB", 26 * 10**9), ("0.5 Mi", 2**19)],
)
def test_sizes_are_binary_or_decimal_as_written(text, size_bytes):
    assert parse_size_bytes(text) == size_bytes


def test_a_duration_adds_its_parts():
    assert parse_duration_seconds("1h2m3s") == 3723


def test_a_release_that_adds_a_field_changes_no_digest():
    class LaterGpuSpec(GpuSpec):
        added: int = 7

    assert digest(LaterGpuSpec(count=2, reserve_percent=10)) == digest(GpuSpec(count=2))
    assert digest(LaterGpuSpec(count=2, added=8)) != digest(GpuSpec(count=2))


def test_every_field_has_a_description_for_kubectl_explain():
    def undescribed(schema, path):
        for name, child in schema.get("items", schema).get("properties", {}).items():
            if not child.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(child, f"{path}.{name}")

    schema = build_crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(undescribed(schema, "")) == [".apiVersion", ".kind", ".metadata"]
