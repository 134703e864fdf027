"""Mounts that keep a program's writes off the host. Only for use in a private mount namespace.

`python -m testbed.node.isolation COMMAND` runs a command with an empty /var/lib.
"""

import ctypes
import os
import sys
from pathlib import Path

from testbed.cache import cache_dir
from testbed.errors import TestbedError

SOURCE_ROOT = Path(__file__).resolve().parents[2]
HIDDEN_FOLDERS = [Path("/run"), Path("/var/lib"), Path("/var/log")]
MS_BIND, MS_REC, MS_SHARED = 1 << 12, 1 << 14, 1 << 20
CLONE_NEWCGROUP = 0x02000000

# The kubelet writes these for the whole machine unless it finds them set already.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def module_command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def module_environment() -> dict[str, str]:
    """What a `testbed` module needs to find its code and its cache in another process."""
    return {"PYTHONPATH": str(SOURCE_ROOT), "ULLAGE_CACHE_DIR": str(cache_dir())}


def mount(source: str | Path, target: Path, kind: str = "", flags: int = 0, data: str = "") -> None:
    source_bytes, flag_bits = os.fsencode(source), ctypes.c_ulong(flags)
    arguments = (source_bytes, bytes(target), kind.encode(), flag_bits, data.encode() or None)
    _call(f"mount {source} on {target}", "mount", *arguments)


def enter_cgroup_namespace() -> None:
    _call("make a cgroup namespace", "unshare", CLONE_NEWCGROUP)


def hide(folder: Path) -> None:
    """Cover a folder with an empty one, except where our own code or cache lives inside it."""
    ours = {cache_dir(), SOURCE_ROOT, Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()}
    kept = {path: os.open(path, os.O_PATH) for path in sorted(ours) if path.is_relative_to(folder)}
    mount("tmpfs", folder, "tmpfs", data="mode=755")
    for path, descriptor in kept.items():
        path.mkdir(parents=True, exist_ok=True)
        mount(f"/proc/self/fd/{descriptor}", path, flags=MS_BIND | MS_REC)
        os.close(descriptor)


def isolate_node() -> None:
    for folder in HIDDEN_FOLDERS:
        hide(folder)
    for name, value in KUBELET_SYSCTLS.items():
        stand_in = Path("/run/sysctl", name)
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        stand_in.write_text(f"{value}\n")
        mount(stand_in, Path("/proc/sys", name), flags=MS_BIND)
    # Shared among the node's own processes, as the kubelet needs; unshare cut it off from the host.
    mount("none", Path("/"), flags=MS_SHARED | MS_REC)


def _call(action: str, function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise TestbedError(f"Cannot {action}: {os.strerror(ctypes.get_errno())}.")


if __name__ == "__main__":
    hide(Path("/var/lib"))
    os.execvp(sys.argv[1], sys.argv[1:])
