"""Programs that conda-forge lacks, unpacked from the host's distribution without installing."""

import os
import platform
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from testbed.cache import cached_folder
from testbed.errors import TestbedError
from testbed.processes import run

PACKAGES = ["busybox-static", "containerd", "debian-archive-keyring", "mmdebstrap", "nftables"]
OWN_SOURCES = ["sources.list", "sources.list.d/debian.sources", "sources.list.d/ubuntu.sources"]
HOOKS = ["APT::Update::Pre-Invoke", "APT::Update::Post-Invoke", "APT::Update::Post-Invoke-Success"]


def debian_root() -> Path:
    return unpacked(PACKAGES)


def unpacked(packages: Sequence[str], suffix: str = "") -> Path:
    """A folder with these packages' files. Each set of packages needs a suffix of its own."""
    release = platform.freedesktop_os_release()
    name = f"tools/{release['ID']}-{release.get('VERSION_ID', 'rolling')}{suffix}"
    return cached_folder(name, partial(_unpack, packages))


def program_dirs() -> list[str]:
    return [str(debian_root() / folder) for folder in ("usr/bin", "usr/sbin", "bin", "sbin")]


def debian_program(name: str) -> Path:
    if found := shutil.which(name, path=os.pathsep.join(program_dirs())):
        return Path(found)
    raise TestbedError(f"{name} is missing from {debian_root()}. Delete that folder and try again.")


def library_path() -> str:
    root = debian_root()
    return os.pathsep.join(map(str, [*root.glob("usr/lib/*-linux-*"), *root.glob("lib/*-linux-*")]))


def _unpack(packages: Sequence[str], root: Path) -> None:
    print(f"Unpacking {', '.join(packages)} (once)", file=sys.stderr)
    state = root / "apt"
    apt_get: list[str | Path] = ["apt-get", "--config-file", _private_apt_config(state), "--yes"]
    run([*apt_get, "update"])
    # Judged against the host's installed packages, so only what it lacks comes along.
    flags = ["--download-only", "--reinstall", "--no-install-recommends"]
    run([*apt_get, "install", *flags, *packages])
    for package in state.glob("archives/*.deb"):
        if not package.name.startswith("libc6_"):  # a second libc would not match the loader
            run(["dpkg-deb", "--extract", package, root])
    shutil.rmtree(state)


def _private_apt_config(state: Path) -> Path:
    """The host's mirrors and proxies, but none of its state, hooks or third-party sources."""
    for folder in ("lists/partial", "archives/partial", "sources"):
        (state / folder).mkdir(parents=True)
    everything = Path("/etc/apt/sources.list.d").glob("*")
    own = [path for name in OWN_SOURCES if (path := Path("/etc/apt", name)).exists()]
    for source in own or everything:
        shutil.copy(source, state / "sources")
    config = state / "apt.conf"
    config.write_text(
        "".join(f"#clear {hook};\n" for hook in HOOKS)
        + f'Dir::State::lists "{state}/lists";\n'
        + f'Dir::State::extended_states "{state}/extended_states";\n'
        + f'Dir::Cache "{state}";\nDir::Cache::archives "archives";\nDir::Log "{state}";\n'
        + f'Dir::Etc::sourcelist "/dev/null";\nDir::Etc::sourceparts "{state}/sources";\n'
        + 'Debug::NoLocking "true";\n'
    )
    return config
