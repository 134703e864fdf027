"""Steps that report their progress and survive an interruption."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from testbed.processes import run


def report(message: str) -> None:
    print(f"real vLLM: {message}", file=sys.stderr, flush=True)


def once(marker: Path, description: str, action: Callable[[], object]) -> None:
    """Do a step unless its marker says that an earlier run finished it."""
    if marker.exists():
        return
    report(f"{description} ...")
    started = time.monotonic()
    action()
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    report(f"{description}: done in {time.monotonic() - started:.0f} s")


def make_world_readable(folder: Path) -> None:
    """Pods read the folder under a uid of their own."""
    run(["chmod", "-R", "a+rX", folder])
