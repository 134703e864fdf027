"""Mounts that keep a program's writes off the host. Only for use in a private mount namespace.

`python -m testbed.node.isolation COMMAND` runs a command with the host's state folders hidden.
"""

import ctypes
import os
import sys
from pathlib import Path

from testbed.cache import cache_dir
from testbed.errors import TestbedError

SOURCE_ROOT = Path(__file__).resolve().parents[2]
HIDDEN_FOLDERS = [Path("/run"), Path("/var/lib"), Path("/var/log")]
RESOLVER = "/etc/resolv.conf"  # often a link into /run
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


def hide_host_state() -> None:
    """Cover the folders with empty ones, except for what we need that lives inside them."""
    needed = [cache_dir(), SOURCE_ROOT, *map(Path, [sys.prefix, sys.base_prefix, RESOLVER])]
    paths = sorted({path.resolve() for path in needed if path.exists()})
    for folder in HIDDEN_FOLDERS:
        kept = {path: os.open(path, os.O_PATH) for path in paths if path.is_relative_to(folder)}
        mount("tmpfs", folder, "tmpfs", data="mode=755")
        for path, descriptor in kept.items():
            original = Path(f"/proc/self/fd/{descriptor}")
            (path if original.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch()
            mount(original, path, flags=MS_BIND | MS_REC)
            os.close(descriptor)
    Path("/run/lock").mkdir(exist_ok=True)


def isolate_node() -> None:
    hide_host_state()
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
    hide_host_state()
    os.execvp(sys.argv[1], sys.argv[1:])
