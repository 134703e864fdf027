"""Downloads and builds that are kept between runs, outside the checkout."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed.errors import TestbedError


def cache_dir() -> Path:
    if chosen := os.environ.get("ULLAGE_CACHE_DIR"):
        folder = Path(chosen).expanduser()
    else:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ullage"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TestbedError(
            f"Cannot create the cache {folder}: {error.strerror}. "
            "Set ULLAGE_CACHE_DIR to a writable folder."
        ) from error
    return folder.resolve()


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Take turns with other processes. The kernel frees the lock if its holder dies."""
    path = cache_dir() / f"{name}.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached_folder(name: str, fill: Callable[[Path], object]) -> Path:
    """A folder that `fill` has filled to the end, exactly once.

    It is filled in place and then marked, not renamed, because programs record their own prefix.
    """
    folder = cache_dir() / name
    complete = folder / ".complete"
    if complete.exists():
        return folder
    with locked(name):
        if not complete.exists():
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
            fill(folder)
            complete.touch()
    return folder
