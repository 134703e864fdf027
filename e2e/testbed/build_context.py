"""The files that a Dockerfile's build can see, and a tag that changes exactly when they do."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from testbed.errors import TestbedError

GLOB_AS_REGEX = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    tag: str


class IgnoreRules:
    """A .dockerignore: the last pattern that matches a path, or a folder above it, decides."""

    def __init__(self, text: str) -> None:
        lines = [line.strip() for line in text.splitlines()]
        self._rules = [
            (line.startswith("!"), line.removeprefix("!").removeprefix("./").strip("/"))
            for line in lines
            if line and not line.startswith("#")
        ]

    def keeps(self, path: str) -> bool:
        verdicts = [keep for keep, pattern in self._rules if re.match(_regex(pattern), path)]
        return verdicts[-1] if verdicts else True

    def may_keep_inside(self, folder: str) -> bool:
        exceptions = [pattern for keep, pattern in self._rules if keep]
        return self.keeps(folder) or any(
            pattern.startswith(f"{folder}/") or re.search(r"[*?[].*/|\*\*", pattern)
            for pattern in exceptions
        )


def _regex(pattern: str) -> str:
    tokens = re.findall(r"\*\*/|\*\*|\[[^]]+]|.", pattern)
    parts = [GLOB_AS_REGEX.get(t, t if len(t) > 1 else re.escape(t)) for t in tokens]
    return "".join(parts) + "(/|$)"


@contextmanager
def snapshot(context: Path, base_image: str = "") -> Iterator[Snapshot]:
    """A copy to build from, so that an edit during the build cannot make the tag lie."""
    if not (context / "Dockerfile").is_file():
        raise TestbedError(f"There is no Dockerfile in {context}.")
    ignore_file = context / ".dockerignore"
    # Bytecode comes and goes as tests run, and must not cause a rebuild.
    rules = IgnoreRules(
        "**/__pycache__\n" + (ignore_file.read_text("utf-8-sig") if ignore_file.exists() else "")
    )
    digest = hashlib.sha256(base_image.encode())
    with tempfile.TemporaryDirectory(prefix="ullage-context-") as folder:
        for name in sorted({"Dockerfile", *_kept_files(context, context, rules)}):
            copy = Path(folder, name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(context / name, copy)
            mode = 0o755 if copy.stat().st_mode & 0o100 else 0o644
            copy.chmod(mode)  # a strict umask must not hide files from the image's user
            for parent in Path(name).parents[:-1]:
                Path(folder, parent).chmod(0o755)
            digest.update(f"\0{name}\0{mode}\0{copy.stat().st_size}\0".encode())
            digest.update(copy.read_bytes())
        yield Snapshot(Path(folder), f"sha-{digest.hexdigest()[:12]}")


def _kept_files(context: Path, folder: Path, rules: IgnoreRules) -> Iterator[str]:
    for path in folder.iterdir():
        name = path.relative_to(context).as_posix()
        if path.is_dir() and rules.may_keep_inside(name):
            yield from _kept_files(context, path, rules)
        elif path.is_file() and rules.keeps(name):
            yield name
