"""`python -m testbed`: the test bed from a shell."""

import argparse
import shlex
import sys
from functools import partial

from testbed.cluster import open_cluster, stop_kept_cluster
from testbed.errors import TestbedError
from testbed.tools import tool


def up() -> None:
    """Prints only shell lines to standard output, for `eval`."""
    progress = partial(print, file=sys.stderr)
    with open_cluster(keep=True, use_kubeconfig=False, progress=progress) as cluster:
        print(f"export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}")
        print(f'export PATH={shlex.quote(str(tool("kubectl").parent))}:"$PATH"')


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m testbed")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("tool", help="install a program and print its path").add_argument("name")
    commands.add_parser("up", help="start a cluster that stays, replacing the one kept before")
    commands.add_parser("down", help="stop the kept cluster")
    arguments = parser.parse_args()
    try:
        if arguments.command == "tool":
            print(tool(arguments.name))
        elif arguments.command == "up":
            up()
        else:
            print("Stopped the kept cluster." if stop_kept_cluster() else "No cluster was kept.")
    except TestbedError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
