"""Scores the recorded start-ups, or those of startups.jsonl in ULLAGE_DATA if there is one.

Exits 1 when a target is missed, and 2 when the data cannot be read.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from accuracy.report import build_report
from accuracy.startups import read_startups, recorded_startups
from accuracy.view import render
from ullage.api.refusal import Refusal


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="accuracy", description=__doc__)
    parser.add_argument("-o", "--output", choices=["text", "json"], default="text")
    output = parser.parse_args(arguments).output

    data = os.environ.get("ULLAGE_DATA", "")
    path = Path(data) / "startups.jsonl"
    try:
        startups = read_startups(path) if data and path.exists() else recorded_startups("fitted")
        report = build_report(startups, recorded_startups("further"))
    except (OSError, ValueError, Refusal) as error:
        print(f"Cannot replay the start-ups in {data or 'startups.yaml'}: {error}", file=sys.stderr)
        return 2
    print(report.model_dump_json(by_alias=True, indent=2) if output == "json" else render(report))
    return 0 if all(target.met for target in report.targets) else 1


if __name__ == "__main__":
    sys.exit(main())
