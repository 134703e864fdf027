import pytest

from testbed.build_context import IgnoreRules, snapshot
from testbed.errors import TestbedError
from testbed.node.buildah import pip_network_settings

ALLOW_LIST = "*\n!src\n!deps/runtime.txt\n**/*.log\n"


@pytest.mark.parametrize(
    ("rules", "path", "kept"),
    [
        ("", "a/b", True),
        ("# a\n", "# a", True),
        ("docs/\r\n", "docs/a.md", False),
        ("/docs", "docs2/a.md", True),
        ("*.md", "docs/a.md", True),
        ("*.py[cod]", "a.pyc", False),
        (ALLOW_LIST, "src/a/b.py", True),
        (ALLOW_LIST, "src/a/b.log", False),
        (ALLOW_LIST, "deps/runtime.txt", True),
        (ALLOW_LIST, "deps/dev.txt", False),
    ],
)
def test_ignore_rules_read_as_docker_reads_them(rules, path, kept):
    assert IgnoreRules(rules).keeps(path) is kept


def tag_of(context, base_image="base:1"):
    with snapshot(context, base_image) as source:
        return source.tag


@pytest.mark.parametrize(
    ("edited", "tag_changes"),
    [
        ("Dockerfile", True),
        ("src/a.py", True),
        ("src/new.py", True),
        ("deps/runtime.txt", True),
        ("deps/dev.txt", False),
        ("src/run.log", False),
    ],
)
def test_the_tag_changes_exactly_when_the_build_would(tmp_path, edited, tag_changes):
    (tmp_path / ".dockerignore").write_text(ALLOW_LIST)
    for name in ("Dockerfile", "src/a.py", "deps/runtime.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("old")
    before = tag_of(tmp_path)
    (tmp_path / edited).write_text("new")
    assert (tag_of(tmp_path) != before) is tag_changes


def test_another_base_image_gives_another_tag(tmp_path):
    (tmp_path / "Dockerfile").touch()
    assert tag_of(tmp_path, "base:1") != tag_of(tmp_path, "base:2")


def test_a_folder_without_a_dockerfile_is_named(tmp_path):
    with pytest.raises(TestbedError, match="no Dockerfile"):
        tag_of(tmp_path)


def test_a_build_gets_the_hosts_index_but_not_its_folders():
    listing = (
        ":env:.index-url='https://new.example/simple?a=b'\n"
        "global.index-url='https://old.example/simple'\n"
        "global.find-links='/opt/wheels'\n"
    )
    assert pip_network_settings(listing) == {"index-url": "https://new.example/simple?a=b"}
