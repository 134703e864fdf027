"""A log in, a diagnosis out: picks the few lines worth reading, in linear time."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise

from ullage.api.diagnosis import Diagnosis
from ullage.diagnosis.parser import FREQUENT_NEEDLES, NEEDLES, LogParser
from ullage.diagnosis.verdict import Exit, conclude

_BLOCK_BYTES = 256 * 1024
_LINE_END_BYTES = 32 * 1024
"""Of a longer line, this much is read at each end."""
_RUNTIME_PIECE_BYTES = 8000
"""Container runtimes store a long line in pieces of 8 or 16 KiB."""

_ESCAPE = re.compile(rb"(?:\x1b|\\u001[bB]|#033)\[[0-9;?]{0,32}[A-Za-z]")
_NO_BREAK_SPACE = "\xa0".encode()
_CRI_PIECE = re.compile(rb"\S{1,40} std(?:out|err) P ")
_TEXT_KEYS = ("log", "message", "msg", "MESSAGE", "textPayload", "line", "exc_info", "exception")


class LogReader:
    """Reads an engine's log as it arrives, in bounded memory."""

    def __init__(self) -> None:
        self._parser = LogParser()
        self._open_line = b""
        self._after_piece = False

    def feed(self, chunk: bytes) -> None:
        """Takes the log's next bytes, in UTF-8 and cut anywhere."""
        for start in range(0, len(chunk), _BLOCK_BYTES):
            self._split(chunk[start : start + _BLOCK_BYTES])

    def diagnose(self, ending: Exit | None = None) -> Diagnosis:
        """Ends the line that is still open, if any."""
        self.feed(b"\n")
        return conclude(self._parser.run, self._parser.last_failed, ending)

    def _split(self, block: bytes) -> None:
        # Log rotation leaves runs of NULs, and so does a shell that appends UTF-16.
        block = block.replace(b"\0", b"").replace(b"\r", b"\n")
        whole, newline, rest = block.rpartition(b"\n")
        if newline:
            self._scan(self._open_line + whole + newline)
            self._open_line = b""
        self._open_line = _both_ends(self._open_line + rest)

    def _scan(self, block: bytes) -> None:
        if b"\x1b" in block or b"\\u001" in block or b"#033" in block:
            block = _ESCAPE.sub(b"", block)
        block = block.replace(_NO_BREAK_SPACE, b" ")
        for start in _line_starts(block.lower()):
            if not self._follows_piece(block, start):
                line = _both_ends(block[start : block.index(b"\n", start)])
                self._parser.read(_unwrap(line.decode(errors="replace")))
        self._after_piece = self._follows_piece(block, len(block))

    def _follows_piece(self, block: bytes, start: int) -> bool:
        """The rest of a cut line may be the middle of a prompt, with nothing to mark it as one."""
        if start == 0:
            return self._after_piece
        begin = block.rfind(b"\n", 0, start - 1) + 1
        if start - begin < _RUNTIME_PIECE_BYTES:
            return False
        if block.startswith(b'{"log":', begin):  # Docker's format.
            return block.find(b'\\n","stream"', begin, start) < 0
        return bool(_CRI_PIECE.match(block, begin))


def _line_starts(block: bytes) -> list[int]:
    """Of each line with a needle, and of the last before the next that has a frequent one."""
    starts = {start for needle in NEEDLES for start in _lines_with(needle.encode(), block)}
    gaps = list(pairwise([0, *sorted(starts), len(block)]))
    for needle in map(str.encode, FREQUENT_NEEDLES):
        if needle in block:
            last = (block.rfind(needle, begin, end) for begin, end in gaps)
            starts.update(block.rfind(b"\n", 0, at) + 1 for at in last if at >= 0)
    return sorted(starts)


def _lines_with(needle: bytes, block: bytes) -> Iterator[int]:
    at = block.find(needle)
    while at >= 0:
        yield block.rfind(b"\n", 0, at) + 1
        at = block.find(needle, block.index(b"\n", at))


def _both_ends(line: bytes) -> bytes:
    if len(line) <= 2 * _LINE_END_BYTES:
        return line
    return line[:_LINE_END_BYTES] + line[-_LINE_END_BYTES:]


def _unwrap(line: str) -> str:
    """The text of a JSON record, which may be several lines. Any other line is kept."""
    start = line.find('{"', 0, 200)
    if start < 0 or not line.rstrip().endswith("}"):
        return line
    try:
        record = json.loads(line[start:])
    except (ValueError, RecursionError):
        return line
    texts = [text for key in _TEXT_KEYS if isinstance(text := record.get(key), str)]
    return line[:start] + "\n".join(texts) if texts else line
