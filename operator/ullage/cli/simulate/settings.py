"""The options of `ullage simulate` that `ullage plan` lacks."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from ullage.api.resource import explain
from ullage.api.scaling import MOST_REPLICAS, AutoscalingSpec
from ullage.api.spec import LLMDeploymentSpec
from ullage.cli.settings import option_name
from ullage.cli.terminal import bad_usage
from ullage.simulation.deployment import replica_bounds
from ullage.simulation.report import SimulationSettings
from ullage.simulation.speeds import MeasuredSpeeds
from ullage.simulation.target import Target

Parameters = Mapping[str, Any]

_RANGE_BY_PARAMETER = {
    "rate": (0.001, 1000),
    "replicas": (1, MOST_REPLICAS),
    "start_up_seconds": (0, 86_400),
    "tokens_per_second": (0.1, 100_000),
    "loaded_tokens_per_second": (0.1, 100_000),
    "prefill_tokens_per_second": (1, 10**8),
    "kv_cache_tokens": (1, 10**10),
    "target_first_token_seconds": (0, 86_400),
    "target_tokens_per_second": (0, 100_000),
    "target_percent": (0, 100),
}
_AUTOSCALING_FIELD = re.compile(r"\b(min|max|target|scale|idle)[A-Z]\w+")


def check_ranges(parameters: Parameters) -> None:
    for name, (least, most) in _RANGE_BY_PARAMETER.items():
        if parameters[name] is not None and not least <= parameters[name] <= most:
            raise bad_usage(f"{option_name(name)} must be between {least:,} and {most:,}.")
    alone, loaded = parameters["tokens_per_second"], parameters["loaded_tokens_per_second"]
    if alone and loaded and loaded > alone:
        raise bad_usage(
            "--loaded-tokens-per-second is above --tokens-per-second. Give one user's speed, not "
            "the replica's."
        )


def with_scaling_options(spec: LLMDeploymentSpec, parameters: Parameters) -> LLMDeploymentSpec:
    given = {
        name: value
        for name in AutoscalingSpec.model_fields
        if (value := parameters.get(name)) is not None
    }
    if replicas := parameters["replicas"]:
        if given:
            raise bad_usage(
                f"--replicas is a fixed count. Leave out it or {option_name(min(given))}."
            )
        return spec.model_copy(update={"replicas": replicas, "autoscaling": None})
    if not given:
        return spec
    fields = dict(spec.autoscaling or {}) | given
    if "max_replicas" not in fields:
        raise bad_usage(f"{option_name(min(given))} is for autoscaling. Give --max-replicas too.")
    try:
        autoscaling = AutoscalingSpec(
            **{AutoscalingSpec.model_fields[name].alias or name: v for name, v in fields.items()}
        )
    except ValidationError as error:
        problem = _AUTOSCALING_FIELD.sub(
            lambda field: option_name(to_snake(field[0])), explain(error)
        )
        raise bad_usage(f"{problem}.") from None
    if not (autoscaling.min_replicas or spec.gateway.enabled):
        raise bad_usage("--min-replicas 0 needs the gateway, which holds the waking request.")
    return spec.model_copy(update={"autoscaling": autoscaling})


def simulation_settings(spec: LLMDeploymentSpec, parameters: Parameters) -> SimulationSettings:
    return SimulationSettings(
        rate=parameters["rate"],
        seed=parameters["seed"],
        initial_replicas=_initial_replicas(replica_bounds(spec), parameters),
        start_up_seconds=parameters["start_up_seconds"],
        speeds=MeasuredSpeeds(
            alone=parameters["tokens_per_second"],
            at_full_load=parameters["loaded_tokens_per_second"],
            prefill=parameters["prefill_tokens_per_second"],
        ),
        kv_cache_tokens=parameters["kv_cache_tokens"],
        target=_latency_target(spec, parameters),
        target_percent=parameters["target_percent"],
        states_idle_timeout=parameters["idle_timeout"] is not None,
    )


def _initial_replicas(bounds: AutoscalingSpec, parameters: Parameters) -> int:
    count: int | None = parameters["initial_replicas"]
    if count is None:
        return max(1, bounds.min_replicas)
    if not bounds.min_replicas <= count <= bounds.max_replicas:
        raise bad_usage(
            f"--initial-replicas must be within the replica bounds, {bounds.min_replicas} to "
            f"{bounds.max_replicas}."
        )
    return count


def _latency_target(spec: LLMDeploymentSpec, parameters: Parameters) -> Target:
    stated: dict[str, Any] = {}
    if (seconds := parameters["target_first_token_seconds"]) is not None:
        stated |= {"first_token_seconds": seconds, "prefill_times": 0}
    for speed in (spec.capacity.min_tokens_per_second, parameters["target_tokens_per_second"]):
        if speed is not None:
            stated["tokens_per_second"] = speed
    return Target(**stated)
