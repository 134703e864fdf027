"""What `ullage status` is asked for, and what it keeps of an LLMDeployment."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from pydantic import Field, ValidationError

from ullage.api.base import Json, Record
from ullage.api.refusal import Refusal
from ullage.api.resource import KIND, PLURAL, explain
from ullage.api.status import Condition, LLMDeploymentStatus

# Conditions with these reasons can be true, and a person should still look.
_WARNING_REASONS = (
    "AtMaximum",
    "ConfigMapMissing",
    "CountersMissing",
    "GatewayDegraded",
    "InvalidModelConfig",
    "OtherTenants",
    "Unverified",
)
_KIND_NAMES = ("llm", KIND.lower(), PLURAL)


@dataclass(frozen=True)
class Selection:
    namespace: str | None
    """None for all."""
    name: str | None = None

    def __post_init__(self) -> None:
        if self.namespace and not re.fullmatch("[-a-z0-9]+", self.namespace):
            message = f"{self.namespace} is no namespace; use lower-case letters, digits and dashes"
            raise Refusal("InvalidOption", message)

    @classmethod
    def of(cls, namespace: str | None, argument: str | None) -> Self:
        """A name may carry its kind, as `kubectl get -o name` prints it."""
        kind, _, name = (argument or "").rpartition("/")
        if kind and kind.lower().partition(".")[0] not in _KIND_NAMES:
            message = (
                f"{argument} is no LLMDeployment's name; for a namespace, use {name} -n {kind}"
            )
            raise Refusal("InvalidOption", message)
        return cls(namespace, name or argument)

    @property
    def place(self) -> str:
        return f"namespace {self.namespace}" if self.namespace else "any namespace"


class PodLoad(Record):
    pod: str
    running_requests: int | None = None
    waiting_requests: int | None = None
    kv_occupancy: float | None = None
    unavailable: str | None = None
    """Why there are no figures."""


class LiveLoad(Record):
    engines: list[PodLoad] = Field(default_factory=list)
    gateways: list[PodLoad] = Field(default_factory=list)
    unavailable: str | None = None
    """Why no pod could be read."""


@dataclass(frozen=True)
class Snapshot:
    """The spec is not validated, so that one written for a newer Ullage can still be shown."""

    name: str
    namespace: str
    generation: int
    spec: Json
    reported: Json
    live: LiveLoad | None = None

    @classmethod
    def of(cls, resource: Json) -> Self:
        metadata = resource["metadata"]
        identity = metadata["name"], metadata["namespace"], metadata["generation"]
        return cls(*identity, resource["spec"], resource.get("status", {}))

    def to_json(self) -> Json:
        identity = {"name": self.name, "namespace": self.namespace, "generation": self.generation}
        return identity | self.reported | ({"liveLoad": self.live.to_json()} if self.live else {})

    @cached_property
    def status(self) -> LLMDeploymentStatus:
        try:
            return LLMDeploymentStatus.model_validate(self.reported)
        except ValidationError as error:
            raise Refusal(
                "UnreadableStatus",
                f"cannot read the status of {self.name} ({explain(error)}); install the version "
                "of ullage that the operator has, or use -o json",
            ) from None

    def declared(self, part: str, field: str) -> Any:
        return self.spec.get(part, {}).get(field)

    @property
    def model(self) -> str:
        claim = self.declared("model", "pvc")
        return f"claim {claim['claimName']}" if claim else str(self.declared("model", "id"))

    @property
    def outdated(self) -> bool:
        return self.status.observed_generation not in (None, self.generation)

    @property
    def concerns(self) -> list[Condition]:
        """The conditions other than Ready that need attention."""
        model_is_unread = bool(self.status.model and self.status.model.note)
        return [
            condition
            for condition in self.status.conditions
            if (condition.status != "True" and condition.type != "Ready")
            or (condition.status == "True" and condition.reason in _WARNING_REASONS)
            or (condition.type == "ModelResolved" and model_is_unread)
        ]


def span(seconds: float) -> str:
    """As kubectl gives ages. The clocks of two machines can make one negative."""
    for unit, unit_seconds in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds:.0f}{unit}"
    return f"{max(0, seconds):.0f}s"


def age(time: datetime, now: datetime) -> str:
    return span((now - time).total_seconds())
