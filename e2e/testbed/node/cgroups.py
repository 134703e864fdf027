"""A cgroup of the node's own in each hierarchy, so that all it makes can be found and removed."""

import errno
import json
from contextlib import suppress
from pathlib import Path

from testbed.errors import TestbedError
from testbed.node.isolation import enter_cgroup_namespace, mount
from testbed.waiting import wait_until

ROOT = Path("/sys/fs/cgroup")
UNIFIED = ""  # version 2's one hierarchy lists no controllers
NEEDED_CONTROLLERS = {"cpu", "memory", "pids"}


def parent_cgroups(own_cgroups: str, root: Path = ROOT) -> dict[str, Path]:
    """Where the node's cgroups belong, by controller list, given the text of /proc/self/cgroup."""
    entries = [line.split(":", 2) for line in own_cgroups.splitlines()]
    paths = {controllers: path.lstrip("/") for _, controllers, path in entries}
    if (root / "cgroup.controllers").exists():
        return {UNIFIED: _delegating_ancestor(root, root / paths[UNIFIED])}
    mounts = {name: root / name.removeprefix("name=") for name in paths if name != UNIFIED}
    # A container often has its own cgroup mounted as the hierarchy's root.
    return {
        name: folder / paths[name] if (folder / paths[name]).is_dir() else folder
        for name, folder in mounts.items()
        if folder.is_dir()
    }


def _delegating_ancestor(root: Path, own: Path) -> Path:
    """Version 2 gives no controllers to the children of a cgroup that holds processes."""
    for folder in (own, *own.parents):
        delegated = folder / "cgroup.subtree_control"
        if delegated.exists() and set(delegated.read_text().split()) >= NEEDED_CONTROLLERS:
            return folder
    raise TestbedError(
        f"No cgroup from {own} up to {root} hands down the cpu, memory and pids controllers. "
        "Run this outside a container, or set ULLAGE_CLUSTER=kind."
    )


def create(name: str, record: Path) -> None:
    parents = parent_cgroups(Path("/proc/self/cgroup").read_text())
    record.write_text(json.dumps({key: str(parent / name) for key, parent in parents.items()}))
    for controllers, parent in parents.items():
        (parent / name).mkdir()
        if "cpuset" in controllers.split(","):  # born empty, and then takes no process
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (parent / name / setting).write_text((parent / setting).read_text())


def enter(record: Path) -> None:
    """Join the node's cgroups and make them the roots of all that this process can see."""
    cgroups = _read(record)
    for folder in cgroups.values():
        (folder / "cgroup.procs").write_text("0")
    enter_cgroup_namespace()
    mount("sysfs", Path("/sys"), "sysfs")
    if UNIFIED in cgroups:
        _mount_version_2()
    else:
        _mount_version_1(list(cgroups))


def _mount_version_1(hierarchies: list[str]) -> None:
    mount("tmpfs", ROOT, "tmpfs", data="mode=755")
    for controllers in hierarchies:
        folder = ROOT / controllers.removeprefix("name=")
        folder.mkdir()
        named = controllers.startswith("name=")
        mount("cgroup", folder, "cgroup", data=f"none,{controllers}" if named else controllers)
        if "," in controllers:
            for controller in controllers.split(","):
                (ROOT / controller).symlink_to(folder)


def _mount_version_2() -> None:
    mount("cgroup2", ROOT, "cgroup2")
    (ROOT / "system").mkdir()
    (ROOT / "system/cgroup.procs").write_text("0")
    controllers = (ROOT / "cgroup.controllers").read_text().split()
    (ROOT / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def remove(record: Path) -> None:
    """A cgroup goes only once its processes have, so this also waits for the node's end."""
    if record.exists():
        folders = _read(record).values()
        wait_until("the node's processes to end", lambda: all(map(_removed, folders)), 60, 0.05)
        record.unlink()


def _removed(folder: Path) -> bool:
    try:
        with suppress(FileNotFoundError):
            for child in filter(Path.is_dir, folder.iterdir()):
                _removed(child)
            folder.rmdir()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
    return not folder.exists()


def _read(record: Path) -> dict[str, Path]:
    return {key: Path(folder) for key, folder in json.loads(record.read_text() or "{}").items()}
