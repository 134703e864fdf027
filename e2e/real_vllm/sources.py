"""The Python source of any vLLM release, for reading. Nothing in it is built or run."""

from pathlib import Path

from real_vllm.packages import unpack_source
from real_vllm.steps import report
from testbed.cache import cache_dir, cached_folder

_WANTED = (
    r"pyproject\.toml|docker/Dockerfile|vllm-[^/]*\.dist-info/entry_points\.txt"
    r"|vllm/(?!model_executor/models/|third_party/).*\.py"
)


def ensure_source(version: str) -> Path:
    """A folder with the release's `vllm/` less its models, and what declares its commands."""

    def unpack(folder: Path) -> None:
        report(f"fetching the source of vLLM {version} ...")
        unpack_source(version, folder, cache_dir() / "vllm" / "downloads" / "uv", _WANTED)

    return cached_folder(f"vllm-sources/{version}", unpack)
