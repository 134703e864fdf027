"""`python -m testbed`: the test bed from a shell."""

import argparse
import sys

from testbed.errors import TestbedError
from testbed.tools import tool


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m testbed")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("tool", help="install a program and print its path").add_argument("name")
    arguments = parser.parse_args()
    try:
        print(tool(arguments.name))
    except TestbedError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
