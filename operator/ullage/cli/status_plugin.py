"""`kubectl ullage`: every command of `ullage`, and `status` when none is named."""

import sys

from typer.main import get_group

from ullage.cli.app import app

# kubectl takes these before the command too.
_CLUSTER_OPTIONS = ("-n", "--namespace", "--context", "--kubeconfig")


def main() -> None:
    app(command_line(sys.argv[1:]), prog_name="kubectl ullage")


def command_line(arguments: list[str]) -> list[str]:
    if arguments[:1] in (["-h"], ["--help"], ["--version"]):
        return arguments
    commands = get_group(app).commands
    for place, argument in enumerate(arguments):
        if argument.startswith("-") or (place and arguments[place - 1] in _CLUSTER_OPTIONS):
            continue
        if argument in commands:
            return [argument, *arguments[:place], *arguments[place + 1 :]]
        break
    return ["status", *arguments]
