"""A saved log, plain or gzipped, as a stream of UTF-8. It may hold gigabytes."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain

from ullage.api.text import UNICODE, encoding_of
from ullage.inputs.files import invalid_file, opened

_HEAD_BYTES = 512
_CHUNK_BYTES = 256 * 1024
_GZIP_MARK = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")


def read_log(path: str) -> Iterator[bytes]:
    """Raises EOFError after the last chunk of a gzip file that ends early."""
    with opened(path) as source:
        plain = io.BufferedReader(source)  # type: ignore[type-var]
        mark = plain.peek(8)
        if mark.startswith(_OTHER_ARCHIVES):
            raise invalid_file(path, "is an archive. Unpack it first; only gzip is read as it is")
        log = gzip.GzipFile(fileobj=plain) if mark.startswith(_GZIP_MARK) else plain
        try:
            head = log.read(_HEAD_BYTES)
            chunks = chain([head], iter(partial(log.read1, _CHUNK_BYTES), b""))
            texts = codecs.iterdecode(chunks, encoding_of(head, UNICODE), "replace")
            yield from map(str.encode, texts)
        except (gzip.BadGzipFile, zlib.error):
            raise invalid_file(path, "is a damaged gzip file. Fetch it again") from None
