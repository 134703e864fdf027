"""`ullage simulate`, from its options to its output."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ullage.api.units import counted
from ullage.cli.inputs import Sources
from ullage.cli.options import Output
from ullage.cli.plan_view import print_plan
from ullage.cli.planned import Planned, plan_either
from ullage.cli.simulate.plot import draw
from ullage.cli.simulate.report import Report
from ullage.cli.simulate.settings import (
    Parameters,
    initial_replicas,
    latency_target,
    with_scaling_options,
)
from ullage.cli.simulate.view import print_report
from ullage.cli.terminal import DOES_NOT_FIT, TARGET_MISSED, bad_usage
from ullage.inputs.traces import read_trace
from ullage.simulation.deployment import planned_engine, replay_deployment, replica_bounds
from ullage.simulation.rate import at_rate
from ullage.simulation.request import Request
from ullage.simulation.scaled import ScaledOutcome
from ullage.simulation.speeds import MeasuredSpeeds
from ullage.simulation.summary import summarize

MOST_REQUESTS = 5_000_000
MOST_DAYS = 31


@dataclass(frozen=True)
class Order:
    trace: str
    file: str | None
    model: str | None
    sources: Sources
    parameters: Parameters


def run(order: Order, reword: Callable[[str], str]) -> int:
    """Returns the exit code."""
    as_json, plot = order.parameters["output"] == Output.JSON, _plot_path(order)
    requests = _requests(order)
    planned = plan_either(order.model, order.file, order.sources)
    title = order.model or planned.resource.metadata.name
    if not planned.placement.runnable:
        if as_json:
            print(json.dumps({"plan": planned.placement.plan.to_json()}, indent=2))
        else:
            print_plan(planned, title, reword)
        return DOES_NOT_FIT

    report, result = _simulate(title, planned, requests, order.parameters)
    if as_json:
        print(json.dumps(report.to_json(), indent=2))
    else:
        print_report(report, reword)
    if plot:
        try:
            plot.write_text(draw(report, result), encoding="utf-8")
        except OSError as error:
            raise bad_usage(f"--plot: cannot write {plot}: {error.strerror}.") from None
    return TARGET_MISSED if report.misses_target else 0


def _simulate(
    title: str, planned: Planned, requests: list[Request], given: Parameters
) -> tuple[Report, ScaledOutcome]:
    spec, placement = with_scaling_options(planned.resource.spec, given), planned.placement
    measured = MeasuredSpeeds(
        alone=given["tokens_per_second"],
        at_full_load=given["loaded_tokens_per_second"],
        prefill=given["prefill_tokens_per_second"],
    )
    engine = planned_engine(spec, planned.facts, placement, measured, given["kv_cache_tokens"])
    result = replay_deployment(
        requests,
        spec,
        engine,
        start_up_seconds=given["start_up_seconds"],
        initial_replicas=initial_replicas(replica_bounds(spec), given),
        seed=given["seed"],
    )
    target = latency_target(spec, given)
    report = Report(
        title=title,
        spec=spec,
        plan=placement.plan,
        has_experts=bool(planned.facts.shape and planned.facts.shape.experts),
        requests=requests,
        engine=engine,
        measured=measured,
        start_up_seconds=given["start_up_seconds"],
        target=target,
        target_percent=given["target_percent"],
        has_idle_timeout=given["idle_timeout"] is not None,
        summary=summarize(result, engine, target),
    )
    return report, result


def _requests(order: Order) -> list[Request]:
    requests, rate = read_trace(Path(order.trace)), order.parameters["rate"]
    if (days := requests[-1].arrival_seconds / 86_400) > MOST_DAYS:
        raise bad_usage(
            f"The trace spans {days:,.0f} days, and the limit is {MOST_DAYS}. Look for a stray "
            "date. If its times count milliseconds, name the column timestamp_ms."
        )
    if len(requests) * rate > MOST_REQUESTS:
        raise bad_usage(
            f"That makes {len(requests) * rate:,.0f} requests, and the limit is "
            f"{MOST_REQUESTS:,}. Use a part of the trace, or a lower --rate."
        )
    if not (sent := at_rate(requests, rate, order.parameters["seed"])):
        raise bad_usage(f"--rate {rate:g} leaves none of {counted(len(requests), 'request')}.")
    return sent


def _plot_path(order: Order) -> Path | None:
    """Checked before the replay, which may take minutes."""
    if order.parameters["plot"] is None:
        return None
    path = Path(order.parameters["plot"])
    if path.suffix.lower() != ".svg":
        raise bad_usage("--plot writes SVG. Give a name that ends in .svg.")
    if not path.parent.is_dir():
        raise bad_usage(f"--plot: there is no folder {path.parent}.")
    return path
