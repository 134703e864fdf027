"""YAML that Ullage prints and reads, held to the real kubectl. It needs no cluster."""

import json
import random
import subprocess

import pytest

from testbed.tools import tool
from ullage.api.yaml_text import as_yaml
from ullage.inputs.manifests import read_objects

pytestmark = pytest.mark.integration

HEAD = {"apiVersion": "example.com/v1", "kind": "Example", "metadata": {"name": "a"}}
NUMBER_PARTS = [*"0011789eE._-+:xXoObBf", "0x", "0o", "0b", "e1", "2024-05-01", "123456789012"]
WORDS = ["y", "Y", "n", "N", "yes", "No", "ON", "off", "oN", "true", "False", "null", "~", "="]
SIGNS = [*" \t\n\r#&*!|>'\"%@`,?[]{}\\\x1b\x85\xa0\u2028é\U0001f600", "<<", "---", ".inf", ".NaN"]


def seeded_texts(parts, count):
    draws = random.Random(0)
    return sorted({"".join(draws.choices(parts, k=draws.randint(1, 6))) for _ in range(count)})


@pytest.fixture(scope="module")
def read_by_kubectl():
    command = [tool("kubectl"), "patch", "--local", "-f-", "--type=merge", "-p{}", "-ojson"]

    def read(text):
        done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return read


def test_kubectl_reads_printed_text_as_that_text(read_by_kubectl):
    texts = [*WORDS, *SIGNS, *seeded_texts(NUMBER_PARTS, 20_000)]
    texts += seeded_texts(NUMBER_PARTS + WORDS + SIGNS, 3000)
    spec = {"values": texts, "keys": dict.fromkeys(WORDS + texts[100::20], 1), "share": 1e-07}
    found = read_by_kubectl(as_yaml(HEAD | {"spec": spec}))["spec"]
    assert [text for text, read in zip(texts, found["values"], strict=True) if text != read] == []
    assert found == spec


def test_bare_words_are_read_as_kubectl_reads_them(read_by_kubectl, tmp_path):
    words = [text for text in seeded_texts(NUMBER_PARTS, 20_000) if text != "-" and text[-1] != ":"]
    words += WORDS
    text = as_yaml(HEAD) + "spec:\n" + "".join(f"- {word}\n" for word in words)
    (path := tmp_path / "example.yaml").write_text(text)
    pairs = zip(
        words, read_objects(str(path))[0]["spec"], read_by_kubectl(text)["spec"], strict=True
    )
    # kubectl prints a number beyond 64 bits with fewer digits.
    assert [word for word, own, real in pairs if own != real and own != pytest.approx(real)] == []
