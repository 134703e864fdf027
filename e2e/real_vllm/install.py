"""Install real vLLM for CPU into one folder that can be mounted read-only at any path."""

import os
import platform
import re
import shlex
import shutil
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from real_vllm import kernels, packages, patches
from real_vllm.steps import make_world_readable, once
from testbed.cache import cache_dir, locked
from testbed.errors import TestbedError
from testbed.processes import run

DEFAULT_VERSION = "0.33.0"
# Each has recordings in tests/contract, and its kernels are known to build.
SUPPORTED_VERSIONS = (DEFAULT_VERSION, "0.35.0")
LAUNCHER = Path("bin/vllm-cpu")
CPU_ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    # Otherwise vLLM opens a socket towards a public address to learn its own.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    # A thin image has no compiler, and no name for the pod's uid.
    "TORCH_COMPILE_DISABLE": "1",
    "USER": "vllm",
}
_NEEDED_DISK_GIB = 12


@dataclass(frozen=True)
class Installation:
    """A vLLM that takes `serve MODEL ...` after its executable."""

    version: str
    executable: Path
    root: Path | None
    """The folder to mount, with `LAUNCHER` inside; None for a vLLM installed by other means."""


def ensure_vllm(version: str | None = None, *, jobs: int = 1) -> Installation:
    """Return the vLLM that the settings ask for, installing it first if need be."""
    version = version or os.environ.get("ULLAGE_VLLM_VERSION")
    if name := os.environ.get("ULLAGE_VLLM_EXECUTABLE"):
        ready = _ready_installation(name)
        if version and version != ready.version:
            raise TestbedError(
                f"ULLAGE_VLLM_EXECUTABLE is vLLM {ready.version}, but {version} was asked for. "
                "Unset it or ULLAGE_VLLM_VERSION."
            )
        check_supported(ready.version)
        return ready
    version = version or DEFAULT_VERSION
    check_supported(version)
    root = cache_dir() / "vllm" / version
    if not (root / LAUNCHER).exists():
        with locked(f"vllm/{version}"):
            if not (root / LAUNCHER).exists():
                _install(version, root, jobs)
    return Installation(version, root / LAUNCHER, root)


def check_supported(version: str) -> None:
    if version not in SUPPORTED_VERSIONS:
        raise TestbedError(
            f"The tests and the demo run on vLLM {' and '.join(SUPPORTED_VERSIONS)}, not on "
            f"{version!r}. Choose one of those, or add it: see docs/reference/versions.md."
        )


@cache
def _ready_installation(name: str) -> Installation:
    """Asked once, since vLLM takes many seconds to print its version."""
    found = shutil.which(name)
    if found is None:
        raise TestbedError(f"ULLAGE_VLLM_EXECUTABLE is {name!r}, which is not an executable.")
    printed = run([found, "--version"], env={**os.environ, **CPU_ENVIRONMENT})
    version = re.search(r"^\d+\.\d+\.\d+", printed, re.MULTILINE)
    if version is None:
        raise TestbedError(f"{found} printed no version; point ULLAGE_VLLM_EXECUTABLE at `vllm`.")
    return Installation(version[0], Path(found).absolute(), None)


def _install(version: str, root: Path, jobs: int) -> None:
    work = root.with_name(f"{version}.build")
    downloads = root.with_name("downloads")
    python = root / "bin" / "python"
    if not root.exists():
        shutil.rmtree(work, ignore_errors=True)  # its markers describe a folder that is gone
    _check_host(root.parent, needs_disk=not (work / "wheel.done").exists())

    def fetch_source() -> None:
        packages.unpack_source(version, work / "source", downloads / "uv", "(csrc|cmake)/.*")
        kernels.patch_source(work / "source", python)

    steps = (
        (
            "interpreter",
            "installing Python and libnuma",
            partial(packages.install_interpreter, root, downloads / "conda"),
        ),
        ("source", f"fetching the source of vLLM {version}", fetch_source),
        (
            "wheel",
            f"installing vLLM {version} (9 GB)",
            partial(packages.install_wheel, root, version, downloads / "uv"),
        ),
        (
            "kernels",
            "building the CPU kernels (five to ten minutes on one core)",
            partial(kernels.build_kernels, work / "source", root, jobs),
        ),
        ("avx2", "selecting the AVX2 kernels", partial(patches.hide_wider_instructions, root)),
        ("runner", "selecting the runner", partial(patches.allow_running_without_triton, root)),
        ("bytecode", "compiling bytecode", partial(_compile_bytecode, root, jobs)),
    )
    for name, description, action in steps:
        once(work / f"{name}.done", description, action)
    make_world_readable(root)
    _write_launcher(root)
    shutil.rmtree(work)


def _check_host(folder: Path, *, needs_disk: bool) -> None:
    alternative = "or set ULLAGE_VLLM_EXECUTABLE to a ready vLLM"
    on_linux_x86 = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    if not on_linux_x86 or "avx2" not in Path("/proc/cpuinfo").read_text().split():
        raise TestbedError(f"use a Linux x86-64 host with AVX2 or AVX-512, {alternative}.")
    if shutil.which("g++") is None:
        raise TestbedError(f"g++ is missing: install g++ 12 or newer, {alternative}.")
    free_gib = shutil.disk_usage(folder).free / 2**30
    if needs_disk and free_gib < _NEEDED_DISK_GIB:
        raise TestbedError(
            f"{folder} has {free_gib:.0f} GiB free and needs {_NEEDED_DISK_GIB}: "
            "make room, or set ULLAGE_CACHE_DIR."
        )


def _compile_bytecode(root: Path, jobs: int) -> None:
    """A read-only mount cannot cache bytecode, and compiling it slows every start."""
    command = (root / "bin" / "python", "-m", "compileall", "-qq", "-j", str(jobs), root / "lib")
    run(command, check=False)  # some packages ship templates that are not valid Python


def _write_launcher(root: Path) -> None:
    """Written last and in one move, since its presence marks a finished installation."""
    defaults = [
        f'export {name}="${{{name}:-{shlex.quote(value)}}}"'
        for name, value in CPU_ENVIRONMENT.items()
    ]
    lines = [
        "#!/bin/sh",
        *defaults,
        "unset PYTHONHOME PYTHONPATH",
        'exec "$(dirname "$(readlink -f "$0")")/python" -s -P -m vllm.entrypoints.cli.main "$@"',
    ]
    draft = (root / LAUNCHER).with_suffix(".new")
    draft.write_text("\n".join(lines) + "\n")
    draft.chmod(0o755)
    draft.replace(root / LAUNCHER)
