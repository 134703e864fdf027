"""Exits 1 when a target is missed, and 2 when the data cannot be read."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from accuracy.report import build_report
from accuracy.startups import FURTHER_STARTUPS, read_startups
from accuracy.view import render
from ullage.api.refusal import Refusal

_DEFAULT_DATA = Path(__file__).parents[3] / "shared" / "data"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="accuracy", description=__doc__)
    parser.add_argument("-o", "--output", choices=["text", "json"], default="text")
    output = parser.parse_args(arguments).output

    data = Path(os.environ.get("ULLAGE_DATA") or _DEFAULT_DATA)
    path = data / "startups.jsonl"
    if not path.exists():
        print(f"Skipped: there is no {path}. Set ULLAGE_DATA to its folder.", file=sys.stderr)
        return 0
    try:
        report = build_report(read_startups(path, data), read_startups(FURTHER_STARTUPS, data))
    except (OSError, ValueError, Refusal) as error:
        print(f"Cannot replay the start-ups in {data}: {error}", file=sys.stderr)
        return 2
    print(report.model_dump_json(by_alias=True, indent=2) if output == "json" else render(report))
    return 0 if all(target.met for target in report.targets) else 1


if __name__ == "__main__":
    sys.exit(main())
