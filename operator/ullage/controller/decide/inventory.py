"""The nodes at one moment, and what they offer. Alike deployments share the answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar, cast

from ullage.api.base import Json
from ullage.api.digest import digest
from ullage.api.gpu_report import GpuReport
from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal
from ullage.api.spec import LLMDeploymentSpec
from ullage.gpus.measured import with_measurements
from ullage.gpus.nodes import explain_exclusions, find_pools

# Edits must not make it grow while the nodes stay the same.
_MOST_ANSWERS = 10_000

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class FoundPools:
    """The GPU pools that a spec's pods could use, and why other nodes are left out."""

    pools: Sequence[GpuPool] = ()
    passed_over: Sequence[str] = ()
    refusal: Refusal | None = None


@dataclass(frozen=True)
class Inventory:
    """A snapshot of the nodes, with a cache that lasts as long as it does."""

    nodes: Sequence[Json] = ()
    sizes: Mapping[str, GpuReport] = field(default_factory=dict)
    """By node: the agent's last good report, where the labels give no size."""
    _answers: dict[str, object] = field(default_factory=dict, init=False, compare=False)

    def nodes_for(self, spec: LLMDeploymentSpec) -> Sequence[Json]:
        """With what their agents found, unless the user has stated both name and size."""
        return self.nodes if spec.gpu.memory and spec.gpu.products else self._measured

    def pools_for(self, spec: LLMDeploymentSpec) -> FoundPools:
        inputs = ("pools", spec.gpu, scheduling_rules(spec))
        return self.cached(inputs, lambda: _find(self.nodes_for(spec), spec))

    def cached(self, inputs: tuple[object, ...], compute: Callable[[], Answer]) -> Answer:
        """For what follows from these nodes and `inputs` alone, and is costly."""
        key = digest(*inputs)
        if key not in self._answers:
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            self._answers[key] = compute()
        return cast(Answer, self._answers[key])

    @cached_property
    def _measured(self) -> Sequence[Json]:
        return with_measurements(self.nodes, self.sizes)


def scheduling_rules(spec: LLMDeploymentSpec) -> tuple[object, ...]:
    """All that a pod template says about which nodes will do."""
    pod = spec.pod_template
    node_affinity = pod.affinity.node_affinity if pod.affinity else None
    return (pod.node_selector, node_affinity, pod.tolerations)


def _find(nodes: Sequence[Json], spec: LLMDeploymentSpec) -> FoundPools:
    try:
        return FoundPools(find_pools(nodes, spec), explain_exclusions(nodes, spec))
    except Refusal as refusal:
        return FoundPools(refusal=refusal.with_traceback(None))
