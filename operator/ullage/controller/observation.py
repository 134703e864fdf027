"""Everything that one reconcile knows. The decisions read nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from ullage.api.base import Json
from ullage.api.diagnosis import Diagnosis, Figures
from ullage.api.gateway_report import GatewayReport
from ullage.api.gpu_report import GpuHistory, GpuReport
from ullage.api.resource import LLMDeployment
from ullage.api.status import LLMDeploymentStatus
from ullage.controller.inventory import Inventory
from ullage.kube.pods import Pod
from ullage.manifests.names import ENGINE, GATEWAY, belongs_to, child_name
from ullage.scaling.policy import History
from ullage.vllm.metrics import EngineLoad


@dataclass(frozen=True)
class AgentReadings:
    """Each is by node."""

    reports: Mapping[str, GpuReport | str] = field(default_factory=dict)
    """For the engines' nodes: the report, or why there is none. Absent until the first answer."""
    histories: Mapping[str, GpuHistory] = field(default_factory=dict)
    """For exits that are not yet in status."""


@dataclass(frozen=True)
class Observation:
    resource: LLMDeployment
    status: LLMDeploymentStatus
    now: datetime
    inventory: Inventory = field(default_factory=Inventory)
    children: Mapping[tuple[str, str], Json] = field(default_factory=dict)
    """By kind and name: its children, and others' objects that have a wanted child's name."""
    jobs: Sequence[Json] = ()
    pods: Sequence[Pod] = ()
    config_map: Json | None = None
    claims: Mapping[str, Json | None] = field(default_factory=dict)
    loads: Mapping[str, EngineLoad] = field(default_factory=dict)
    scrape_errors: Mapping[str, str] = field(default_factory=dict)
    gateway_reports: Mapping[str, GatewayReport] = field(default_factory=dict)
    gateway_errors: Mapping[str, str] = field(default_factory=dict)
    diagnoses: Mapping[str, Diagnosis] = field(default_factory=dict)
    """By pod, for exits that are not yet in status."""
    start_ups: Mapping[str, Figures] = field(default_factory=dict)
    history: History = field(default_factory=History)
    """The recent demand, which a restart of the operator may lose."""
    pod_specs_by_node: Mapping[str, Sequence[Json]] = field(default_factory=dict)
    """Everybody's pods on the engines' nodes. Read only while a rollout waits for room."""
    agents: AgentReadings | None = None
    """None where the agent is not installed."""

    def with_readings_of(self, other: Self) -> Self:
        """What the pods said a moment ago, so that they are not asked twice."""
        names = ("now", "loads", "scrape_errors", "gateway_reports", "gateway_errors")
        return replace(self, **{name: getattr(other, name) for name in names})

    @property
    def deployment(self) -> Json | None:
        """The engines'."""
        return self.own_deployment(ENGINE)

    def own_deployment(self, component: str) -> Json | None:
        name = self.resource.metadata.name
        live = self.children.get(("Deployment", child_name(name, component)))
        return live if live and belongs_to(live, name) else None

    @property
    def engines(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.component == ENGINE and pod.active]

    @property
    def gateways(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.component == GATEWAY and pod.active]


def condition_of(deployment: Json | None, type_: str) -> Json:
    conditions = (deployment or {}).get("status", {}).get("conditions", [])
    return next((condition for condition in conditions if condition["type"] == type_), {})
