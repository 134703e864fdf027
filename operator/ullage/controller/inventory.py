"""The nodes at one moment, and what they offer. Alike deployments share one survey of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ullage.api.base import Json
from ullage.api.digest import digest
from ullage.api.gpu_report import GpuReport
from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal
from ullage.api.spec import LLMDeploymentSpec
from ullage.gpus.measured import with_measurements
from ullage.gpus.nodes import explain_exclusions, find_pools

# Edits must not make it grow while the nodes stay the same.
_MOST_SURVEYS = 2000


@dataclass(frozen=True)
class Survey:
    pools: Sequence[GpuPool] = ()
    passed_over: Sequence[str] = ()
    refusal: Refusal | None = None


@dataclass(frozen=True)
class Inventory:
    nodes: Sequence[Json] = ()
    sizes: Mapping[str, GpuReport] = field(default_factory=dict)
    """By node: the agent's last good report, where the labels give no size."""
    _surveys: dict[str, Survey] = field(default_factory=dict, init=False, compare=False)

    def nodes_for(self, spec: LLMDeploymentSpec) -> Sequence[Json]:
        """With what their agents found, unless the user has stated both name and size."""
        return self.nodes if spec.gpu.memory and spec.gpu.products else self._measured

    def survey(self, spec: LLMDeploymentSpec) -> Survey:
        inputs = digest(spec.gpu, scheduling_rules(spec))
        if inputs not in self._surveys:
            if len(self._surveys) >= _MOST_SURVEYS:
                self._surveys.clear()
            self._surveys[inputs] = _survey(self.nodes_for(spec), spec)
        return self._surveys[inputs]

    @cached_property
    def _measured(self) -> Sequence[Json]:
        return with_measurements(self.nodes, self.sizes)


def scheduling_rules(spec: LLMDeploymentSpec) -> tuple[object, ...]:
    """All that a pod template says about which nodes will do."""
    pod = spec.pod_template
    node_affinity = pod.affinity.node_affinity if pod.affinity else None
    return (pod.node_selector, node_affinity, pod.tolerations)


def _survey(nodes: Sequence[Json], spec: LLMDeploymentSpec) -> Survey:
    try:
        return Survey(find_pools(nodes, spec), explain_exclusions(nodes, spec))
    except Refusal as refusal:
        return Survey(refusal=refusal.with_traceback(None))
