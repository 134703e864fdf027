"""Exits 1 when a target is missed, and 2 for bad input."""

import argparse
import json
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

from gateway_replay.workloads import TRACE_FILES, public_trace_path
from scaling_replay.loads import SHAPES, Load, shaped_load, traced_load
from scaling_replay.measure import READING_SECONDS, START_UPS_SECONDS, Case
from scaling_replay.report import describe, plot, summarize
from scaling_replay.store import code_digest
from scaling_replay.verdict import Result, run_case
from ullage.api.refusal import Refusal
from ullage.inputs.traces import read_trace

_LOADS = (*TRACE_FILES, *SHAPES)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if not (options.minutes >= 2 and options.jobs >= 1 and 0 <= options.reading_seconds <= 60):
        parser.error("--minutes must be 2 or more, --jobs 1 or more, --reading-seconds 0 to 60")
    if options.plot and (options.plot.is_dir() or not os.access(options.plot.parent, os.W_OK)):
        parser.error(f"cannot write {options.plot}. Name a file in a folder that exists.")
    code_digest()  # Of the code that was imported, whatever is edited during the run.
    try:
        loads = list(_loads(options))
    except Refusal as refusal:
        print(refusal.message, file=sys.stderr)
        return 2
    cases = [
        Case(load, seconds, options.seed, options.reading_seconds)
        for load in loads
        for seconds in START_UPS_SECONDS
        if options.start_up in (None, seconds)
    ]

    results = []
    run = partial(run_case, ullage_only=options.ullage_only, accepts_stale=options.stale)
    for result in _run_all(run, cases, options.jobs):
        results.append(result)
        if options.output == "text":
            print("\n".join(describe(result)), flush=True)
    if options.output == "text":
        print("\n".join(summarize(results)))
    else:
        print(json.dumps({"simulated": True, "results": list(map(asdict, results))}, indent=2))
    if options.plot:
        options.plot.write_text(plot(results), encoding="utf-8")
    return 1 if any(result.verdict.misses for result in results) else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scaling_replay", description=__doc__)
    add = parser.add_argument
    add("loads", nargs="*", metavar="LOAD", help=f"A trace file, or one of {', '.join(_LOADS)}.")
    add("--start-up", type=int, choices=START_UPS_SECONDS, help="Only this cold start, in seconds.")
    add("--seed", type=int, default=0, help="For the synthetic loads, and the thinning of traces.")
    add("--minutes", type=float, default=math.inf, help="Only the beginning of each load.")
    add("--ullage-only", action="store_true", help="Take the baselines from earlier runs alone.")
    add(
        "--stale", action="store_true", help="Accept baseline results of other code, and mark them."
    )
    add(
        "--reading-seconds",
        type=float,
        default=READING_SECONDS,
        help="The gateway reads the engines at most this often. Default: %(default)s.",
    )
    add("--jobs", type=int, default=os.cpu_count() or 1, help="Processes. Default: one a core.")
    add("--plot", type=Path, metavar="FILE", help="Where to write the plot, as SVG.")
    add("-o", "--output", choices=["text", "json"], default="text")
    return parser


def _loads(options: argparse.Namespace) -> Iterator[Load]:
    for name in dict.fromkeys(options.loads or _LOADS):
        if name in SHAPES:
            yield shaped_load(name, options.seed, options.minutes)
            continue
        path = public_trace_path(name) if name in TRACE_FILES else Path(name)
        if path.exists():
            label = name if name in TRACE_FILES else path.stem
            yield traced_load(label, read_trace(path), options.seed, options.minutes)
        elif name not in TRACE_FILES:
            raise Refusal("InvalidOption", f"{name} is no file, nor one of {', '.join(_LOADS)}.")
        elif options.loads:
            raise Refusal("InvalidOption", f"There is no {path}. Set ULLAGE_DATA.")
        else:
            print(f"Skipped {name}: there is no {path}. Set ULLAGE_DATA.", file=sys.stderr)


def _run_all(run: Callable[[Case], Result], cases: Sequence[Case], jobs: int) -> Iterator[Result]:
    if (jobs := min(jobs, len(cases))) == 1:
        yield from map(run, cases)
        return
    with ProcessPoolExecutor(jobs) as pool:
        yield from pool.map(run, cases)


if __name__ == "__main__":
    sys.exit(main())
