"""The options of `ullage diagnose`."""

import sys
from typing import Annotated

import typer

from ullage.cli.options import Format, Output
from ullage.cli.terminal import refusals_as_bad_input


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
    from ullage.diagnosis.reader import LogReader
    from ullage.inputs.logs import read_log

    reader = LogReader()
    with refusals_as_bad_input():
        try:
            for chunk in read_log(file):
                reader.feed(chunk)
        except EOFError:
            print("Warning: the gzip data ends early, so the log's end is lost.", file=sys.stderr)
    diagnosis = reader.diagnose()
    if output is Output.JSON:
        print(diagnosis.model_dump_json(by_alias=True, indent=2))
    else:
        print_diagnosis(diagnosis)
