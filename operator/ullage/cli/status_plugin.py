"""`kubectl ullage`: every command of `ullage`, and `status` when none is named."""

import sys

from typer.main import get_group

from ullage.cli.app import app


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or arguments[0] not in (*get_group(app).commands, "-h", "--help", "--version"):
        arguments.insert(0, "status")
    app(arguments, prog_name="kubectl ullage")
