"""The spec as the remedies leave it. The user's own is never written."""

from collections.abc import Sequence
from typing import Any

from ullage.api.base import Json
from ullage.api.remediation import Remedy, RemedyLever
from ullage.api.spec import LLMDeploymentSpec
from ullage.api.units import parse_quantity_millis

AS_LIMIT = " as a limit"


def with_remedies(spec: LLMDeploymentSpec, remedies: Sequence[Remedy] | None) -> LLMDeploymentSpec:
    for remedy in remedies or ():
        spec = with_change(spec, remedy.lever, remedy.value)
    return spec


def with_change(spec: LLMDeploymentSpec, lever: RemedyLever, value: str) -> LLMDeploymentSpec:
    """The planned flags are not among these: they are in the plan."""
    fields = spec.to_json()
    engine, context = fields["engine"], fields["context"]
    if lever == "enforceEager":
        engine["enforceEager"] = True
    elif lever == "kvCacheDtype":
        engine["kvCacheDtype"] = value
    elif lever == "expandableSegments":
        name, _, setting = value.partition("=")
        engine["env"] = [{"name": name, "value": setting}, *engine.get("env", [])]
    elif lever == "context":
        fields["context"] = {name: min(tokens, int(value)) for name, tokens in context.items()}
    elif lever == "concurrency":
        fields["capacity"].pop("concurrentRequests", None)
    elif lever == "hostMemory":
        _raise_memory(fields["podTemplate"].setdefault("resources", {}), value)
    return LLMDeploymentSpec.model_validate(fields)


def _raise_memory(resources: Json, value: str) -> None:
    """What the user has since set higher stays."""
    amount = value.removesuffix(AS_LIMIT)
    if amount != value:
        resources.setdefault("limits", {}).setdefault("memory", amount)

    def larger(declared: Any) -> str:
        return str(max(amount, declared or amount, key=parse_quantity_millis))

    requests, limits = resources.setdefault("requests", {}), resources.get("limits", {})
    requests["memory"] = larger(requests.get("memory"))
    if "memory" in limits:
        limits["memory"] = larger(limits["memory"])
