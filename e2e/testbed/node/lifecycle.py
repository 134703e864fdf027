"""Starting and stopping local nodes, from the host."""

import fcntl
import os
import platform
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from testbed.cache import cache_dir, locked
from testbed.errors import TestbedError
from testbed.node import cgroups
from testbed.node.debian import program_dirs
from testbed.node.folder import NodeFolder
from testbed.node.isolation import module_command, module_environment
from testbed.node.programs import fetch_programs
from testbed.node.supervisor import UNSHARE
from testbed.processes import run, tail
from testbed.waiting import wait_until

START_TIMEOUT_SECONDS = 300
SYSTEM_PATH = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"]


def obstacle() -> str | None:
    """Why the local node cannot run on this machine, if it cannot."""
    if platform.system() != "Linux":
        return "it needs Linux"
    if os.geteuid() != 0:
        return "it needs root"
    if not shutil.which("apt-get"):
        return "it needs Debian or Ubuntu, for containerd and nftables"
    try:
        run([*UNSHARE, "true"])
    except TestbedError:
        return "it needs the right to make namespaces, which an unprivileged container lacks"
    return None


def kept_node() -> NodeFolder:
    return NodeFolder(cache_dir() / "nodes/kept")


@contextmanager
def running_node(keep: bool) -> Iterator[NodeFolder]:
    """A new node. With `keep` it replaces the kept one and, once it is up, outlives the caller."""
    fetch_programs()
    with locked("nodes"):
        if keep:
            stop(kept_node())
        node = _new_folder(keep)
        supervisor = _start_supervisor(node, keep)
    stays = False
    try:
        wait_until("the local node", lambda: _is_up(node), START_TIMEOUT_SECONDS, 0.1)
        stays = keep
        yield node
    finally:
        if not stays:
            stop(node)
            supervisor.communicate()


def stop(node: NodeFolder) -> bool:
    """End a node, and say whether it was running."""
    was_running = node.is_running()
    if was_running:
        with suppress(ProcessLookupError):
            os.kill(int(node.supervisor_pid_file.read_text()), signal.SIGTERM)
        wait_until("the local node to stop", lambda: not node.is_running(), 90, 0.05)
    cgroups.remove(node.cgroup_record)  # left only by a supervisor that was killed outright
    return was_running


def _new_folder(keep: bool) -> NodeFolder:
    """Ended nodes leave their logs for inspection until this, the next start."""
    nodes = kept_node().path.parent
    nodes.mkdir(mode=0o700, exist_ok=True)
    for old in map(NodeFolder, nodes.iterdir()):
        if not old.is_running():
            stop(old)
            shutil.rmtree(old.path)
    node = kept_node() if keep else NodeFolder(Path(tempfile.mkdtemp(prefix="run-", dir=nodes)))
    node.logs.mkdir(parents=True)
    return node


def _start_supervisor(node: NodeFolder, keep: bool) -> subprocess.Popen[bytes]:
    # Little of the caller's environment goes in: its proxy settings would break the node.
    path = os.pathsep.join([*program_dirs(), *SYSTEM_PATH])
    command = [*module_command("testbed.node.supervisor"), str(node.path)]
    with node.supervisor_pid_file.open("w") as pid_file, (node.logs / "node.log").open("w") as log:
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        supervisor = subprocess.Popen(
            [*command, "kept" if keep else "tied"],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd="/",
            env={**module_environment(), "PATH": path},
            umask=0o022,
            pass_fds=[pid_file.fileno()],
            start_new_session=True,
        )
        pid_file.write(str(supervisor.pid))
    return supervisor


def _is_up(node: NodeFolder) -> bool:
    if not node.is_running():
        log = tail((node.logs / "node.log").read_text(errors="replace"), 30)
        raise TestbedError(f"The local node did not start. Its logs are in {node.logs}.\n{log}")
    return node.kubeconfig.exists()
