import pytest
from typer.testing import CliRunner

from ullage.cli.app import app


@pytest.mark.parametrize(
    "flag", ["--interval-seconds=0", "--timeout-seconds=nan", "--output=json", "--proc=/no/such"]
)
def test_a_bad_flag_is_named(flag):
    result = CliRunner().invoke(app, ["agent", flag])
    assert (result.exit_code, flag.partition("=")[0] in result.output) == (2, True)
