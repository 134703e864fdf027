"""`ullage simulate`, from its options to its output."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic.alias_generators import to_camel, to_snake

from ullage.api.base import Json, Record
from ullage.api.refusal import bad_usage
from ullage.api.resource import explain
from ullage.api.scaling import AutoscalingSpec
from ullage.api.spec import LLMDeploymentSpec
from ullage.cli.options import Output
from ullage.cli.plan_view import print_plan
from ullage.cli.settings import option_name
from ullage.cli.simulate.plot import draw
from ullage.cli.simulate.view import print_report
from ullage.cli.terminal import DOES_NOT_FIT, TARGET_MISSED
from ullage.inputs.declaration import Sources
from ullage.inputs.planned import plan_declared
from ullage.inputs.traces import TraceOptions, load_trace
from ullage.simulation.report import Simulation, SimulationSettings

_Options = TypeVar("_Options", bound=Record)


def run(
    path: str, model: str | None, sources: Sources, given: Json, reword: Callable[[str], str]
) -> int:
    """`given` has every option by its parameter's name. Returns the exit code."""
    settings = _validated(SimulationSettings, given)
    alone, loaded, _ = settings.speeds
    if alone and loaded and loaded > alone:
        raise bad_usage(
            "--loaded-tokens-per-second is above --tokens-per-second. Give one user's speed, not "
            "the replica's."
        )
    # The plot's path is checked before the replay, which may take minutes.
    plot = None if given["plot"] is None else Path(given["plot"])
    if plot and plot.suffix.lower() != ".svg":
        raise bad_usage("--plot writes SVG. Give a name that ends in .svg.")
    if plot and not plot.parent.is_dir():
        raise bad_usage(f"--plot: there is no folder {plot.parent}.")
    trace = load_trace(path, _validated(TraceOptions, given))
    planned = plan_declared(model, given["file"], sources)
    title, as_json = model or planned.resource.metadata.name, given["output"] == Output.JSON
    if not planned.placement.runnable:
        if as_json:
            print(json.dumps({"plan": planned.placement.plan.to_json()}, indent=2))
        else:
            print_plan(planned, title, reword)
        return DOES_NOT_FIT

    spec = _with_scaling_options(planned.resource.spec, given)
    report = Simulation(trace.requests, spec, planned.facts, planned.placement, settings)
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


def _with_scaling_options(spec: LLMDeploymentSpec, given: Json) -> LLMDeploymentSpec:
    names = sorted(name for name in AutoscalingSpec.model_fields if given.get(name) is not None)
    if replicas := given["replicas"]:
        if names:
            option = option_name(names[0])
            raise bad_usage(f"--replicas is a fixed count. Leave out it or {option}.")
        return spec.model_copy(update={"replicas": replicas, "autoscaling": None})
    if not names:
        return spec
    fields = dict(spec.autoscaling or {}) | {name: given[name] for name in names}
    if "max_replicas" not in fields:
        raise bad_usage(f"{option_name(names[0])} is for autoscaling. Give --max-replicas too.")
    autoscaling = _validated(AutoscalingSpec, fields)
    if not (autoscaling.min_replicas or spec.gateway.enabled):
        raise bad_usage("--min-replicas 0 needs the gateway, which holds the waking request.")
    return spec.model_copy(update={"autoscaling": autoscaling})


def _validated(record: type[_Options], values: Json) -> _Options:
    def as_option(word: re.Match[str]) -> str:
        name = to_snake(word[0])
        return option_name(name) if name in record.model_fields else word[0]

    try:
        return record.model_validate({to_camel(name): value for name, value in values.items()})
    except ValidationError as error:
        raise bad_usage(re.sub(r"\w+", as_option, explain(error)) + ".") from None
