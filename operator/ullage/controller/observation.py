"""Everything that one reconcile knows. The decisions read nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from ullage.api.base import Json
from ullage.api.resource import LLMDeployment
from ullage.api.status import LLMDeploymentStatus
from ullage.controller.pods import Pod
from ullage.manifests.names import ENGINE, belongs_to, engine_name
from ullage.vllm.metrics import EngineLoad


@dataclass(frozen=True)
class Observation:
    resource: LLMDeployment
    status: LLMDeploymentStatus
    now: datetime
    nodes: Sequence[Json] = ()
    children: Mapping[tuple[str, str], Json] = field(default_factory=dict)
    """By kind and name: the objects that have a child's name, whoever owns them."""
    jobs: Sequence[Json] = ()
    pods: Sequence[Pod] = ()
    config_map: Json | None = None
    claims: Mapping[str, Json | None] = field(default_factory=dict)
    loads: Mapping[str, EngineLoad] = field(default_factory=dict)
    scrape_errors: Mapping[str, str] = field(default_factory=dict)
    pod_specs_by_node: Mapping[str, Sequence[Json]] = field(default_factory=dict)
    """Everybody's pods on the engines' nodes. Read only while a rollout waits for room."""

    @property
    def deployment(self) -> Json | None:
        name = self.resource.metadata.name
        live = self.children.get(("Deployment", engine_name(name)))
        return live if live and belongs_to(live, name) else None

    def deployment_condition(self, type_: str) -> Json:
        conditions = (self.deployment or {}).get("status", {}).get("conditions", [])
        return next((condition for condition in conditions if condition["type"] == type_), {})

    @property
    def engines(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.component == ENGINE and pod.active]
