"""Facts from a folder: a download on a laptop, or a claim mounted in a pod."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from ullage.api.conditions import Reason
from ullage.api.facts import ModelFacts
from ullage.api.refusal import Refusal
from ullage.hub.checkpoint import CONFIG, MOST_CONFIG_BYTES, FileStart, read_checkpoint, read_whole
from ullage.models.config import facts_from_config

# Deep enough for huggingface/hub/models--OWNER--NAME/snapshots/COMMIT.
_SEARCH_DEPTH = 5
_MOST_FOLDERS_SEARCHED = 2_000


class _Folder(NamedTuple):
    path: Path
    listing: frozenset[str]

    @property
    def label(self) -> str:
        return str(self.path)

    def read_start(self, name: str, most_bytes: int) -> FileStart:
        try:
            with (self.path / name).open("rb") as file:
                return FileStart(file.read(most_bytes), os.fstat(file.fileno()).st_size)
        except OSError as error:
            raise _unreadable(self.path / name, error) from None


def read_folder(path: str | Path, source: Literal["folder", "claim"] = "folder") -> ModelFacts:
    folder = Path(path)
    try:
        with os.scandir(folder) as entries:
            listing = {entry.name for entry in entries if entry.is_symlink() or entry.is_file()}
    except OSError as error:
        raise _unreadable(folder, error) from None
    if CONFIG not in listing:
        listing.update(_configs_below(folder))
    return read_checkpoint(_Folder(folder, frozenset(listing)), source)


def read_config_file(path: Path) -> ModelFacts:
    """Facts from a config alone, whatever the file is called."""
    folder = _Folder(path.parent, frozenset({path.name}))
    return facts_from_config(read_whole(folder, path.name, MOST_CONFIG_BYTES), "file")


def _configs_below(folder: Path) -> Iterator[str]:
    for parent, folders, names in islice(os.walk(folder), _MOST_FOLDERS_SEARCHED):
        relative = Path(parent).relative_to(folder)
        if CONFIG in names:
            yield (relative / CONFIG).as_posix()
        deepest = CONFIG in names or len(relative.parts) == _SEARCH_DEPTH
        folders[:] = [] if deepest else sorted(name for name in folders if name != ".no_exist")


def _unreadable(path: Path, error: OSError) -> Refusal:
    if isinstance(error, PermissionError):
        return Refusal(
            Reason.ACCESS_DENIED,
            f"User {os.getuid()} may not read {path}. Make the model readable, for instance with "
            "`chmod -R a+rX`.",
        )
    if isinstance(error, FileNotFoundError) and os.path.lexists(path):
        return Refusal(
            Reason.NO_WEIGHTS,
            f"{path} is a link to a file that is not there. A snapshot of the hub cache needs its "
            "blobs folder too: provide the whole cache, or copy the snapshot with `cp -rL`.",
        )
    return Refusal(
        Reason.MODEL_NOT_FOUND,
        f"Cannot read {path}: {error.strerror}. Name the folder that holds the model's {CONFIG}.",
    )
