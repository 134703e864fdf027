"""The figures in PyTorch's out-of-memory message, and the causes that they point to."""

import re
from dataclasses import dataclass

from ullage.api.units import GIB, KIB, MIB

_SIZE = r"[0-9]{1,12}(?:\.[0-9]{1,4})? (?:[KMG]iB|bytes)"
_BYTES_BY_UNIT = {"bytes": 1, "KiB": KIB, "MiB": MIB, "GiB": GIB}
_CLAUSES = {
    "requested": "Tried to allocate (#)",
    "total": "total capaci?ty of (#)|(#) total capacity",
    "free": "(#) (?:is )?free",
    "own": "this process has (#)",
    "allocated": "(#) (?:is allocated by PyTorch|already allocated)",
    "unallocated": "(#) is reserved by PyTorch but unallocated",
    "reserved": "(#) reserved in total",
}
_PATTERNS = {name: re.compile(text.replace("#", _SIZE)) for name, text in _CLAUSES.items()}
_PROCESS = re.compile(rf"Process (?:[0-9]{{1,10}} )?has ({_SIZE})")
_WORDS = (
    "CUDA HIP XPU NPU out of memory Tried to allocate GPU has a total capacity capacty which is "
    "free Including non-PyTorch this process Process in use Of the allocated by PyTorch with "
    "private pools e.g. Graphs and reserved but unallocated already allowed KiB MiB GiB bytes"
)
_QUOTABLE = re.compile(
    rf"(?:(?:{'|'.join(map(re.escape, sorted(_WORDS.split(), key=len, reverse=True)))}"
    r"|[0-9]{1,12}(?:\.[0-9]{1,4})?)(?![\w-])[ .,;()]{0,3}){1,110}+"
)
MOST_BYTES = 2**60
"""A status holds 64-bit numbers, whatever a log says."""
_LONGEST_MESSAGE = 4000
_MOST_QUOTED = 600

ALLOCATION_NEEDLES = ("tried to allocate", "total capac", "by pytorch")

_MUCH_UNALLOCATED_BYTES = 512 * MIB
_ABOUT = 0.9
_TENANT_BYTES = GIB
"""More than the CUDA context that a sibling rank leaves on a GPU."""
_OWN_OVERHEAD_BYTES = 4 * GIB
_OWN_OVERHEAD_SHARE = 0.15
"""The most that an engine's context, NCCL and graphs commonly hold outside PyTorch."""


@dataclass
class Allocation:
    """A failed allocation. It may be wrapped over lines, so the text is kept and added to."""

    text: str = ""

    def add(self, line: str) -> None:
        self.text = f"{self.text} {line.strip()}".strip()[:_LONGEST_MESSAGE]

    def is_continued_by(self, line: str) -> bool:
        has_figures = any(needle in line.lower() for needle in ALLOCATION_NEEDLES)
        return has_figures and self.unallocated_bytes is None

    def size_bytes(self, clause: str) -> int | None:
        match = _PATTERNS[clause].search(self.text)
        return _parse_bytes(match[match.lastindex or 1]) if match else None

    @property
    def unallocated_bytes(self) -> int | None:
        reserved, allocated = self.size_bytes("reserved"), self.size_bytes("allocated")
        if reserved is not None and allocated is not None:
            return max(0, reserved - allocated)
        return self.size_bytes("unallocated")

    @property
    def fragmentation(self) -> bool | None:
        unallocated, requested = self.unallocated_bytes, self.size_bytes("requested")
        if not unallocated:
            return False
        if requested is None:
            return None if unallocated >= _MUCH_UNALLOCATED_BYTES else False
        if unallocated >= max(_MUCH_UNALLOCATED_BYTES, _ABOUT * requested):
            return True
        return None if unallocated >= requested else False

    @property
    def others_bytes(self) -> int:
        """In use, and not known to be this process's."""
        total, free = self.size_bytes("total"), self.size_bytes("free")
        own = self._own_bytes() or self._reserved_bytes()
        if total is None or free is None or own is None:
            return sum(self._listed_others())
        return max(0, total - free - own)

    @property
    def other_process(self) -> bool | None:
        listed = self._listed_others()
        unlisted = self.others_bytes - sum(listed)
        overhead = max(_OWN_OVERHEAD_BYTES, _OWN_OVERHEAD_SHARE * (self.size_bytes("total") or 0))
        margin = _TENANT_BYTES if self._own_bytes() else overhead
        if max(listed, default=0) >= _TENANT_BYTES or unlisted >= margin + _TENANT_BYTES:
            return True
        return None if listed or unlisted >= margin else False

    def _reserved_bytes(self) -> int | None:
        allocated = self.size_bytes("allocated")
        return None if allocated is None else allocated + (self.unallocated_bytes or 0)

    def _listed(self) -> list[int]:
        # Under WSL the driver reports 16 EiB for each process.
        total = self.size_bytes("total") or 1024 * GIB
        sizes = map(_parse_bytes, _PROCESS.findall(self.text))
        return [size for size in sizes if size <= total]

    def _own_bytes(self) -> int | None:
        """In a container PyTorch does not know its own process id, and lists itself by number."""
        own, reserved = self.size_bytes("own"), self._reserved_bytes()
        if own is not None:
            # Some drivers report nothing, or nonsense.
            is_sound = _ABOUT * (reserved or 0) <= own <= (self.size_bytes("total") or own)
            return own if is_sound else None
        if reserved is None:
            return max(self._listed(), default=None)
        return min((size for size in self._listed() if size >= _ABOUT * reserved), default=None)

    def _listed_others(self) -> list[int]:
        listed, own = self._listed(), self._own_bytes()
        if self.size_bytes("own") is None and own in listed:
            listed.remove(own)
        return listed


def quote_allocation(line: str, start: int) -> str:
    """As much of the line as is made of figures and PyTorch's own words."""
    match = _QUOTABLE.match(line, start, start + _MOST_QUOTED)
    return match[0].rstrip(" ,;(") if match else ""


def _parse_bytes(size: str) -> int:
    number, unit = size.split()
    return min(MOST_BYTES, round(float(number) * _BYTES_BY_UNIT[unit]))
