"""The Job that reads a model's facts for the operator, and reports in its termination message."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from ullage.api.facts import FactsReport
from ullage.api.refusal import Refusal
from ullage.hub.folder import read_folder
from ullage.hub.repository import read_repository

# The kubelet keeps 4,096 bytes of a termination message.
_MOST_REPORT_BYTES = 4000


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    try:
        if options.path is None:
            report = FactsReport(facts=read_repository(options.id, options.revision))
        else:
            report = FactsReport(facts=read_folder(options.path, "claim"))
    except Refusal as refusal:
        report = FactsReport(reason=refusal.reason, message=refusal.message)
    text = _encode_report(report)
    print(text, flush=True)
    try:
        options.report.write_text(text, encoding="ascii")
    except OSError as error:
        print(f"Cannot write {options.report}: {error.strerror}. Set --report.", file=sys.stderr)
        return 1
    return 0


def _encode_report(report: FactsReport) -> str:
    """ASCII JSON that fits a termination message.

    Facts are short by construction. A message that quotes a long path loses its middle, since the
    cause comes first and the fix last.
    """
    message = (report.message or "").encode(errors="replace").decode()
    kept = len(message)
    while True:
        clipped = message if kept == len(message) else f"{message[:kept]}...{message[-kept:]}"
        record = report.model_copy(update={"message": clipped or None}).to_json()
        text = json.dumps(record, separators=(",", ":"))
        if len(text) <= _MOST_REPORT_BYTES or kept <= 1:
            return text
        kept //= 2


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m ullage.hub.job", description=__doc__)
    model = parser.add_mutually_exclusive_group(required=True)
    model.add_argument("--id", help="repository on the hub")
    model.add_argument("--path", help="folder on a mounted claim")
    parser.add_argument("--revision", help="branch, tag or commit of --id")
    parser.add_argument(
        "--report", type=Path, default=Path("/dev/termination-log"), help="where the JSON goes"
    )
    options = parser.parse_args(arguments)
    if options.revision and options.path is not None:
        parser.error("--revision applies only to --id")
    return options


if __name__ == "__main__":
    sys.exit(main())
