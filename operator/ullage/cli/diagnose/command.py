"""The options of `ullage diagnose`, and the reading of its file."""

import gzip
import io
import sys
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ullage.api.diagnosis import Diagnosis
from ullage.cli.options import Format, Output
from ullage.cli.terminal import refusals_as_bad_input
from ullage.inputs.manifests import STANDARD_INPUT, invalid_file

_CHUNK_BYTES = 256 * 1024
_GZIP_MARK = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh9")


def diagnose(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A log, plain or gzipped; - for stdin.")
    ],
    output: Format = Output.TEXT,
) -> None:
    """Explain from its log why vLLM died, and what to change.

    For example: kubectl logs POD --previous | ullage diagnose -
    """
    from ullage.cli.diagnose.view import print_diagnosis

    with refusals_as_bad_input():
        try:
            diagnosis = _read(file)
        except (gzip.BadGzipFile, zlib.error):
            raise invalid_file(file, "is a damaged gzip file. Fetch it again") from None
        except OSError as error:
            raise invalid_file(file, f"cannot be read: {error.strerror}") from None
    if output is Output.JSON:
        print(diagnosis.model_dump_json(by_alias=True, indent=2))
    else:
        print_diagnosis(diagnosis)


def _read(path: str) -> Diagnosis:
    from ullage.diagnosis.reader import LogReader

    reader = LogReader()
    with ExitStack() as stack:
        source = sys.stdin.buffer if path == STANDARD_INPUT else Path(path).open("rb")  # noqa: SIM115
        plain = stack.enter_context(io.BufferedReader(source))  # type: ignore[type-var]
        head = plain.peek(8)
        if head.startswith(_OTHER_ARCHIVES):
            raise invalid_file(path, "is an archive. Unpack it first; only gzip is read as it is")
        log = gzip.GzipFile(fileobj=plain) if head.startswith(_GZIP_MARK) else plain
        try:
            while chunk := log.read1(_CHUNK_BYTES):
                reader.feed(chunk)
        except EOFError:
            print("Warning: the gzip data ends early, so the log's end is lost.", file=sys.stderr)
    return reader.diagnose()
