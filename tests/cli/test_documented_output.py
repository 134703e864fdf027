"""The output that the manual shows is what the commands print."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ullage.cli.app import app

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/reference/cli.md", "docs/guides/compare.md"])
def test_a_sample_is_the_start_of_the_commands_output(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    samples = re.findall(r"```console\n\$ ullage (.*)\n([^`]*)```", (ROOT / page).read_text())
    assert samples
    for command, shown in samples:
        printed = CliRunner().invoke(app, shlex.split(command), env={"COLUMNS": "100"}).stdout
        assert printed.startswith(shown)
