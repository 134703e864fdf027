"""`ullage simulate`, from its options to its output."""

import json
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from ullage.cli.options import Output
from ullage.cli.plan_view import print_plan
from ullage.cli.simulate.plot import draw
from ullage.cli.simulate.settings import (
    Parameters,
    check_ranges,
    simulation_settings,
    with_scaling_options,
)
from ullage.cli.simulate.view import print_report
from ullage.cli.terminal import DOES_NOT_FIT, TARGET_MISSED, bad_usage
from ullage.inputs.declaration import Sources
from ullage.inputs.planned import plan_either
from ullage.inputs.traces import TraceOptions, load_trace
from ullage.simulation.report import simulate_deployment


def run(
    path: str, model: str | None, sources: Sources, given: Parameters, reword: Callable[[str], str]
) -> int:
    """Returns the exit code."""
    check_ranges(given)
    as_json, plot = given["output"] == Output.JSON, _plot_path(given["plot"])
    stated = {field.name: given[field.name] for field in fields(TraceOptions)}
    trace = load_trace(path, TraceOptions(**stated))
    planned = plan_either(model, given["file"], sources)
    title = model or planned.resource.metadata.name
    if not planned.placement.runnable:
        if as_json:
            print(json.dumps({"plan": planned.placement.plan.to_json()}, indent=2))
        else:
            print_plan(planned, title, reword)
        return DOES_NOT_FIT

    spec = with_scaling_options(planned.resource.spec, given)
    settings = simulation_settings(spec, given)
    report = simulate_deployment(trace.requests, spec, planned.facts, planned.placement, settings)
    if as_json:
        source = {"columns": trace.columns, "timeUnit": trace.time_unit}
        print(json.dumps(report.to_json() | {"trace": source}, indent=2))
    else:
        print_report(report, title, trace, reword)
    if plot:
        try:
            plot.write_text(draw(report, title), encoding="utf-8")
        except OSError as error:
            raise bad_usage(f"--plot: cannot write {plot}: {error.strerror}.") from None
    return TARGET_MISSED if report.misses_target else 0


def _plot_path(name: str | None) -> Path | None:
    """Checked before the replay, which may take minutes."""
    if name is None:
        return None
    path = Path(name)
    if path.suffix.lower() != ".svg":
        raise bad_usage("--plot writes SVG. Give a name that ends in .svg.")
    if not path.parent.is_dir():
        raise bad_usage(f"--plot: there is no folder {path.parent}.")
    return path
