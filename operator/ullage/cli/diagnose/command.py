"""The options of `ullage diagnose`, and its output."""

import sys
from typing import Annotated

import typer
from rich.text import Text

from ullage.api.diagnosis import Diagnosis
from ullage.api.units import format_size
from ullage.cli.options import Format, Output
from ullage.cli.page import Page, heading
from ullage.cli.terminal import refusals_as_bad_input
from ullage.inputs.files import read_log


def diagnose(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A log, plain or gzipped; - for stdin.")
    ],
    output: Format = Output.TEXT,
) -> None:
    """Explain from its log why vLLM died, and what to change.

    For example: kubectl logs POD --previous | ullage diagnose -
    """
    from ullage.diagnosis.reader import LogReader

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
        _print_diagnosis(diagnosis)


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    page, memory, figures = Page(), diagnosis.memory_by_stage, diagnosis.figures
    phase = f"{diagnosis.phase} ({diagnosis.stage})" if diagnosis.stage else diagnosis.phase
    sizes = {
        "In use before launch": memory.before_launch_bytes,
        "In use after the weights": memory.after_weights_bytes,
        "KV cache": figures.kv_cache_bytes,
        "In use at the failure": memory.at_failure_bytes,
        "Total": figures.total_bytes,
    }
    sections = {
        "What to do, best first": [
            page.prose(remedy, f"  {number}. ", "     ")
            for number, remedy in enumerate(diagnosis.remedies, start=1)
        ],
        "Memory of one GPU": [
            Text(f"  {label:<25}{format_size(size):>11}")
            for label, size in sizes.items()
            if size is not None
        ],
        "Evidence": [page.prose(line, "  ", "    ") for line in diagnosis.evidence],
    }
    page.print(
        [
            [heading(f"Phase: {phase}"), page.prose(diagnosis.cause)],
            *([heading(title), *lines] for title, lines in sections.items() if lines),
        ]
    )
