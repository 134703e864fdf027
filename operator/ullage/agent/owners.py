"""Whose a process is, by its cgroup, and so whose a GPU's memory is."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ullage.api.gpu_report import GpuMemory, GpuProcess, held_bytes

# The systemd driver writes a uid with underscores, and a static pod's has no separators. Under a
# cgroup namespace the path is relative, so nothing before the pod's own folder can be relied on.
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?![0-9a-f])")


def pod_uid_in(cgroups: str) -> str | None:
    """From the text of /proc/PID/cgroup. A node may itself run in a pod: the innermost counts."""
    uids: list[str] = max(map(_POD.findall, cgroups.splitlines()), key=len, default=[])
    return uids[-1].replace("_", "-") if uids else None


def identify(proc: Path, pid: int, used_bytes: int | None) -> GpuProcess:
    cgroups, name = _read(proc / str(pid) / "cgroup"), _read(proc / str(pid) / "comm")
    pod_uid = pod_uid_in(cgroups)
    return GpuProcess(
        pid=pid,
        # A process chooses its own name.
        name=re.sub(r"[^\w.:+ -]", "?", name[:64]) or None,
        owner="pod" if pod_uid else "host" if cgroups else "unknown",
        pod_uid=pod_uid,
        used_bytes=used_bytes,
    )


def attributed(memory: GpuMemory, processes: Sequence[GpuProcess]) -> GpuMemory:
    """An owner with a process of unknown size gets no figure; its memory stays unattributed."""
    by_pod: Counter[str] = Counter()
    unsized = {process.pod_uid for process in processes if process.used_bytes is None}
    for process in processes:
        if process.pod_uid and process.pod_uid not in unsized:
            by_pod[process.pod_uid] += process.used_bytes or 0
    on_host = [process for process in processes if process.owner == "host"]
    host_bytes = None if any(p.used_bytes is None for p in on_host) else held_bytes(on_host)
    # The two queries are not of one instant, so the processes may add up to more than is used.
    rest_bytes = max(0, memory.used_bytes - by_pod.total() - (host_bytes or 0))
    held = {"pod_bytes": dict(by_pod), "host_bytes": host_bytes, "unattributed_bytes": rest_bytes}
    return memory.model_copy(update=held)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""
