"""Reads a file or standard input in bounded memory: whole up to a limit, or a log as a stream."""

import codecs
import gzip
import io
import math
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

from ullage.api.refusal import Refusal
from ullage.api.text import UNICODE, decode_text, encoding_of
from ullage.api.units import MIB

STANDARD_INPUT = "-"

_GZIP_MARK = b"\x1f\x8b"
_ARCHIVE_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")
_DOCKER_FRAME = bytes(5)  # Docker's API puts these NULs before each line. They are not UTF-16.
_HEAD_BYTES = 512
_CHUNK_BYTES = 256 * 1024
_LONGEST_QUOTE = 60


class LineError(Exception):
    """What is wrong with a line and how to fix it, and any option that would settle it too."""

    def __init__(self, line: int | None, problem: str, option: str = "") -> None:
        super().__init__(problem)
        self.line = line
        self.option = option

    def refusal(self, path: str, name_option: bool = True) -> Refusal:
        place = f", line {self.line}" if self.line else ""
        option = f", or use {self.option}" if self.option and name_option else ""
        return Refusal("InvalidFile", f"{file_label(path)}{place}: {self}{option}.")


def file_label(path: str) -> str:
    return "Standard input" if path == STANDARD_INPUT else path


def invalid_file(path: str, problem: str) -> Refusal:
    return Refusal("InvalidFile", f"{file_label(path)} {problem}.")


def quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    try:
        is_stdin = path == STANDARD_INPUT
        with nullcontext(sys.stdin.buffer) if is_stdin else Path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise invalid_file(path, f"cannot be read: {error.strerror}") from None


def read_text(path: str, most_bytes: int, most_lines: float = math.inf) -> str:
    # The file is measured first. A pipe cannot be read twice, so a large one waits on disk.
    with _opened(path) as source, SpooledTemporaryFile(32 * MIB) as spool:
        kept = source if source.seekable() else spool
        start, size_bytes, lines = kept.tell(), 0, 0
        while chunk := source.read(MIB):
            size_bytes += len(chunk)
            lines += max(chunk.count(b"\n"), chunk.count(b"\r"))
            if size_bytes > most_bytes:
                raise invalid_file(path, f"is larger than {most_bytes // MIB:,} MiB. Use a part")
            if lines > most_lines:
                raise invalid_file(path, f"has more than {most_lines:,} lines. Use a part")
            if kept is spool:
                spool.write(chunk)
        kept.seek(start)
        data = kept.read(size_bytes)
    if data.startswith((_GZIP_MARK, *_ARCHIVE_MARKS)):
        raise invalid_file(path, "is a workbook or an archive. Unpack it, or save a sheet as CSV")
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        problem = f"is not Unicode text (byte {error.start}). Save it as UTF-8"
        raise invalid_file(path, problem) from None


def read_log(path: str) -> Iterator[bytes]:
    """Chunks of UTF-8. Raises EOFError after the last one of a gzip file that ends early."""
    with _opened(path) as source:
        plain = io.BufferedReader(source)  # type: ignore[type-var]
        mark = plain.peek(8)
        if mark.startswith(_ARCHIVE_MARKS):
            raise invalid_file(path, "is an archive. Unpack it first; only gzip is read as it is")
        log = gzip.GzipFile(fileobj=plain) if mark.startswith(_GZIP_MARK) else plain
        try:
            head = log.read(_HEAD_BYTES)
            chunks = chain([head], iter(partial(log.read1, _CHUNK_BYTES), b""))
            encoding = "utf-8" if _DOCKER_FRAME in head else encoding_of(head, UNICODE)
            yield from map(str.encode, codecs.iterdecode(chunks, encoding, "replace"))
        except (gzip.BadGzipFile, zlib.error):
            raise invalid_file(path, "is a damaged gzip file. Fetch it again") from None
