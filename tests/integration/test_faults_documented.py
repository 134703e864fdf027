"""docs/concepts/faults.md names a test for each of its claims."""

import re
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def named_tests():
    """A test without a path is in the file that its table's heading names."""
    page, table_file = (REPOSITORY / "docs/concepts/faults.md").read_text(), None
    for file, test in re.findall(r"`([\w/]+\.py)?(?:::)?(test_\w+)?`", page):
        if test:
            yield file or table_file, test
        elif file:
            table_file = file


def defined_in(file):
    return re.findall(r"^(?:async )?def (test_\w+)", (REPOSITORY / file).read_text(), re.MULTILINE)


def test_every_test_that_the_page_names_exists():
    assert [(file, test) for file, test in named_tests() if test not in defined_in(file)] == []


def test_every_fault_on_a_cluster_is_on_the_page():
    files = [
        "e2e/tests/test_faults.py",
        "tests/integration/test_faults_api.py",
        "tests/integration/test_faults_lease.py",
    ]
    assert {(file, test) for file in files for test in defined_in(file)} <= set(named_tests())
