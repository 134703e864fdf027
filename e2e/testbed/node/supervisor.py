"""Stays on the host beside one node, and cleans up after it however it ends.

Arguments: the node's folder, and `kept` or `tied`. A tied node ends when standard input closes,
which the kernel sees to when the starter dies.
"""

import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

from testbed.errors import TestbedError
from testbed.node import cgroups
from testbed.node.folder import NodeFolder
from testbed.node.isolation import module_command
from testbed.processes import dying_with_parent

UNSHARE = ["unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--kill-child", "--mount-proc"]


def main(node: NodeFolder, tied: bool) -> None:
    endings = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD}
    # Every signal lands in this pipe, so none can interrupt the set-up or the clean-up.
    signalled, wake_up = os.pipe()
    os.set_blocking(wake_up, False)
    signal.set_wakeup_fd(wake_up)
    for ending in endings:
        signal.signal(ending, lambda *_: None)
    try:
        cgroups.create(f"ullage-node-{os.getpid()}", node.cgroup_record)
        with start_namespaces(node) as namespaces:
            try:
                node.namespace_pid_file.write_text(str(namespaces.pid))
                select.select([signalled, sys.stdin.fileno()] if tied else [signalled], [], [])
            finally:
                namespaces.kill()
    finally:
        cgroups.remove(node.cgroup_record)
        node.kubeconfig.unlink(missing_ok=True)


def start_namespaces(node: NodeFolder) -> subprocess.Popen[bytes]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        init = [*module_command("testbed.node.init"), str(node.path), str(listener.fileno())]
        return subprocess.Popen(
            dying_with_parent([*UNSHARE, *init]),
            stdin=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
        )


if __name__ == "__main__":
    try:
        main(NodeFolder(Path(sys.argv[1])), tied=sys.argv[2] == "tied")
    except TestbedError as error:
        sys.exit(str(error))
