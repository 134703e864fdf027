import io
import json
import sys
import tracemalloc

import pytest
import yaml

from ullage.api.refusal import Refusal
from ullage.api.units import MIB
from ullage.api.yaml_text import as_yaml
from ullage.inputs.files import read_text
from ullage.inputs.manifests import read_objects
from ullage.inputs.prices import read_prices


def doubled(first, line):
    return first + "".join(line.format(n=n + 1, last=n) for n in range(40))


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "file").write_text(text, encoding="utf-8")
        return str(path)

    return save


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *{"Y": True, "n": False, "Off": False, "~": None, "0o17": 15, "017": 15, "08": 8}.items(),
        *{"1_000": 1000, "8e3": 8000, "12345e67": int(12345e67), "0x1F": 31, ".5": 0.5}.items(),
        *((text, text) for text in ("1:30", "=", "2024-05-01", "1e999", "0.33.0", "yEs")),
    ],
)
def test_a_bare_word_means_what_it_does_to_kubectl(saved, written, value):
    assert read_objects(saved(f"value: {written}"))[0]["value"] == value
    printed = as_yaml({"value": written})
    assert read_objects(saved(printed))[0]["value"] == yaml.safe_load(printed)["value"] == written


@pytest.mark.parametrize("between", ["", "\n", "\n---\n"])
def test_json_objects_may_follow_each_other(saved, between):
    objects = [{"kind": "A", "note": "\U0001f600"}, {"kind": "B"}]
    text = between.join(json.dumps(each, indent="\t") for each in objects)
    assert read_objects(saved(text)) == objects


def test_json_with_a_comma_after_its_last_item_is_read_as_the_yaml_that_it_is(saved):
    assert read_objects(saved('{\n  "kind": "A",\n}\n')) == [{"kind": "A"}]


def test_aliases_and_merged_keys_are_written_out(saved):
    [found] = read_objects(saved("a: &a {x: 1, 2: 2}\nb: &b {<<: *a, x: 3}\nc: {<<: *b}"))
    assert found["b"] == found["c"] == {"x": 3, "2": 2}


@pytest.mark.parametrize("read", [read_objects, read_prices])
@pytest.mark.parametrize(
    "text",
    [
        doubled("a0: &a0 [{}]\n", "a{n}: &a{n} [*a{last}, *a{last}]\n") + "items: *a40",
        doubled("a0: &a0 {k: 1}\n", "a{n}: &a{n} {{<<: [*a{last}, *a{last}]}}\n"),
        f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]",
        "items: &a [*a]",
        "a: " + "[" * 100_000,
        "- " * 900 + "a",
    ],
    ids=["lists", "merges", "text", "itself", "depth", "less depth"],
)
def test_yaml_that_grows_without_bound_is_refused(saved, read, text):
    with pytest.raises(Refusal, match=r"nested|nesting"):
        read(saved(text))


def test_an_oversized_file_is_refused_before_it_is_held(tmp_path):
    with (path := tmp_path / "large").open("wb") as file:
        file.truncate(17 * MIB)
    tracemalloc.start()
    with pytest.raises(Refusal, match="larger than 16 MiB"):
        read_text(str(path), 16 * MIB)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 4 * MIB


def test_a_pipe_is_read_whole_or_refused_by_its_lines(monkeypatch):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    def read(lines):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(b"a\n" * lines)))
        return read_text("-", MIB, most_lines=3)

    assert read(3) == "a\na\na\n"
    with pytest.raises(Refusal, match="Standard input has more than 3 lines"):
        read(4)
