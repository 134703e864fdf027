"""The commands of `ullage`. Each imports what only it needs when it runs."""

from importlib.metadata import version
from typing import Annotated

import typer

from ullage.cli.agent import agent
from ullage.cli.compare.command import compare
from ullage.cli.diagnose.command import diagnose
from ullage.cli.gateway import gateway
from ullage.cli.loadtest.command import loadtest
from ullage.cli.operator import operator
from ullage.cli.plan import plan
from ullage.cli.render import render
from ullage.cli.simulate.command import simulate
from ullage.cli.status.command import status

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for each in plan, compare, render, diagnose, status, loadtest, simulate, operator, gateway, agent:
    app.command()(each)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ullage {version('ullage')}")
        raise typer.Exit


@app.callback()
def _ullage(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Size and run vLLM from one memory budget.

    Exits with 0 on success, 1 when a plan does not fit or a target is missed, and 2 on bad input.
    """
