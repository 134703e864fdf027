"""Builds and scripts a stand-in for the driver's libnvidia-ml, beneath NVIDIA's real binding.

It answers what it is told to. Its figures follow no engine's use of memory.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ullage.api.units import MIB

LIBRARY, ANSWERS = "libnvidia-ml.so.1", "answers"
HANG, DIE = -1, -2
"""In place of an error code: the call never returns, or ends its process."""
NOT_AVAILABLE = 2**64 - 1
"""In place of a process's bytes."""

BytesByPid = Mapping[int, int]


@dataclass(frozen=True)
class Device:
    name: str = "NVIDIA L4"
    total_bytes: int = 23034 * MIB
    reserved_bytes: int = 470 * MIB
    compute: BytesByPid = field(default_factory=dict)
    graphics: BytesByPid = field(default_factory=dict)
    mps: BytesByPid = field(default_factory=dict)
    free_bytes: int | None = None
    """Default: what the compute processes leave."""
    utilization_percent: int = 0
    slices: Mapping[int, "Device"] = field(default_factory=dict)
    errors: Mapping[str, int] = field(default_factory=dict)
    """NVML's error codes, by the names of the queries in `_lines`."""


class StandInDriver:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def environment(self) -> dict[str, str]:
        return environment_for(self.folder)

    def install(self, *, old: bool = False) -> None:
        """An old driver lacks the newer versions of the memory and process queries."""
        compiler = shlex.split(os.environ.get("CC") or "cc")
        if not shutil.which(compiler[0]):
            raise FileNotFoundError(f"the stand-in for NVML needs a C compiler named {compiler[0]}")
        self.folder.mkdir(parents=True, exist_ok=True)
        source, built = Path(__file__).with_suffix(".c"), self.folder / "built"
        flags = ["-shared", "-fPIC", *(["-DOLD_DRIVER"] if old else [])]
        subprocess.run([*compiler, *flags, "-o", built, source], check=True)
        built.replace(self.folder / LIBRARY)

    def show(self, *cards: Device, init_code: int = 0) -> None:
        lines = [f"0 init {init_code}", "0 version 0 580.0.stand-in", f"0 count 0 {len(cards)}"]
        for number, card in enumerate(cards, start=1):
            lines += _lines(100 * number, card)
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / "draft"
        draft.write_text("".join(f"{line}\n" for line in lines))
        draft.replace(self.folder / ANSWERS)


def environment_for(folder: Path) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": str(folder), "STAND_IN_NVML": str(folder / ANSWERS)}


def _lines(handle: int, device: Device) -> Iterator[str]:
    free_bytes = device.free_bytes
    if free_bytes is None:
        free_bytes = device.total_bytes - device.reserved_bytes - sum(device.compute.values())
    answers: dict[str, Sequence[object]] = {
        "handle": (),
        "name": [device.name],
        "uuid": [f"GPU-stand-in-{handle}"],
        "capability": (8, 9),
        "memory": (device.total_bytes, free_bytes, device.reserved_bytes),
        "utilization": (device.utilization_percent, 0),
        **({"mig": (1, 1), "places": [7]} if device.slices else {}),
    }
    for query in ("compute", "graphics", "mps"):
        answers[query] = [f"{pid} {held}" for pid, held in getattr(device, query).items()]
    for query, answer in answers.items():
        yield " ".join(map(str, (handle, query, device.errors.get(query, 0), *answer)))
    for place, part in device.slices.items():
        yield from _lines(handle + place + 1, part)
