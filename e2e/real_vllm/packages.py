"""The interpreter from conda-forge, and vLLM's wheel and source archive from the package index."""

import asyncio
import hashlib
import re
import shutil
import tarfile
import tempfile
import tomllib
import urllib.request
import zipfile
from pathlib import Path

import rattler
from uv import find_uv_bin

from testbed.errors import TestbedError
from testbed.processes import run

PYTHON_VERSION = "3.12"
# With these beside the interpreter, the folder needs only glibc from the image that mounts it.
_CONDA_PACKAGES = (f"python={PYTHON_VERSION}", "libnuma", "libgomp", "libstdcxx")


def site_packages(prefix: Path) -> Path:
    return prefix / "lib" / f"python{PYTHON_VERSION}" / "site-packages"


def install_interpreter(prefix: Path, download_dir: Path) -> None:
    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"], _CONDA_PACKAGES, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=download_dir, show_progress=False)

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class
        raise TestbedError(
            f"could not get Python and libnuma from conda-forge: {error}\n"
            "Check the network, or set ULLAGE_VLLM_EXECUTABLE to a ready vLLM."
        ) from error


def install_wheel(prefix: Path, version: str, download_dir: Path) -> None:
    """Versions share their many gigabytes through hard links into the download folder."""
    python = prefix / "bin" / "python"
    run([*_uv_pip("install", download_dir), "--python", python, f"vllm=={version}"])


def unpack_source(version: str, destination: Path, download_dir: Path, wanted: str) -> None:
    """Unpack the files whose paths match `wanted`, from a wheel if there is no source archive."""
    url, sha256 = _locate_source(version, download_dir)
    with tempfile.TemporaryFile(dir=download_dir) as archive:
        try:
            with urllib.request.urlopen(url, timeout=180) as response:
                shutil.copyfileobj(response, archive)
        except OSError as error:
            raise TestbedError(f"could not download {url}: {error}") from error
        archive.seek(0)
        if hashlib.file_digest(archive, "sha256").hexdigest() != sha256:
            raise TestbedError(f"{url} does not match its checksum; run the command again.")
        archive.seek(0)
        if url.endswith(".whl"):
            with zipfile.ZipFile(archive) as wheel:
                names = [name for name in wheel.namelist() if re.fullmatch(wanted, name)]
                wheel.extractall(destination, names)
            return
        with tarfile.open(fileobj=archive) as tar:
            for member in tar:
                member.name = member.name.partition("/")[2]
                if member.isfile() and re.fullmatch(wanted, member.name):
                    tar.extract(member, destination, filter="data")


def _locate_source(version: str, download_dir: Path) -> tuple[str, str]:
    """A lock file gives the archive's address on whichever index uv is set to use."""
    options = ["--no-deps", "--format", "pylock.toml", "--python-version", PYTHON_VERSION]
    lock = run([*_uv_pip("compile", download_dir), *options, "-"], stdin=f"vllm=={version}")
    package = tomllib.loads(lock)["packages"][0]
    source = package.get("sdist") or package["wheels"][0]
    return source["url"], source["hashes"]["sha256"]


def _uv_pip(subcommand: str, download_dir: Path) -> list[str | Path]:
    return [find_uv_bin(), "pip", subcommand, "--quiet", "--cache-dir", download_dir]
