"""A diagnosis for people."""

from rich.text import Text

from ullage.api.diagnosis import Diagnosis
from ullage.api.units import format_size
from ullage.cli.page import Page, heading


def print_diagnosis(diagnosis: Diagnosis) -> None:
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
