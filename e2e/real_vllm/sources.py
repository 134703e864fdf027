"""The Python source of any vLLM release, for reading. Nothing in it is built or run."""

import hashlib
import io
import re
import tarfile
import urllib.request
from pathlib import Path

from real_vllm.packages import _locate_source
from real_vllm.steps import report
from testbed.cache import cache_dir, cached_folder
from testbed.errors import TestbedError

_WANTED = re.compile(
    r"pyproject\.toml|docker/Dockerfile|vllm/(?!model_executor/models/|third_party/).*\.py"
)


def ensure_source(version: str) -> Path:
    """A folder with the release's `vllm/` less its models, its pyproject.toml and Dockerfile."""

    def unpack(folder: Path) -> None:
        report(f"fetching the source of vLLM {version} ...")
        with tarfile.open(fileobj=io.BytesIO(_download(version))) as tar:
            for member in tar:
                member.name = member.name.partition("/")[2]
                if member.isfile() and _WANTED.fullmatch(member.name):
                    tar.extract(member, folder, filter="data")

    return cached_folder(f"vllm-sources/{version}", unpack)


def _download(version: str) -> bytes:
    url, sha256 = _locate_source(version, cache_dir() / "vllm" / "downloads" / "uv")
    try:
        with urllib.request.urlopen(url, timeout=180) as response:
            archive: bytes = response.read()
    except OSError as error:
        raise TestbedError(f"could not download {url}: {error}") from error
    if hashlib.sha256(archive).hexdigest() != sha256:
        raise TestbedError(f"{url} does not match its published checksum; run the command again.")
    return archive
