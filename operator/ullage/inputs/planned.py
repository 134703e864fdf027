"""From a declaration to its plan, by the steps that the operator takes."""

from dataclasses import dataclass, replace

from ullage.api.facts import ModelFacts
from ullage.api.pool import GpuPool
from ullage.api.resource import LLMDeployment
from ullage.api.spec import LLMDeploymentSpec
from ullage.api.units import counted
from ullage.gpus.cards import names_product
from ullage.gpus.instances import instance_of
from ullage.gpus.nodes import explain_exclusions
from ullage.inputs.declaration import Sources, declare, declared_pools
from ullage.sizing.planner import Placement, plan_deployment
from ullage.vllm.versions import Engine, choose_engine


@dataclass(frozen=True)
class Planned:
    """A deployment from the command line, with its plan."""

    resource: LLMDeployment
    facts: ModelFacts
    engine: Engine
    placement: Placement
    pools: list[GpuPool]
    """All that were considered."""
    location: str
    """Where `vllm serve` would find the model on this machine."""


def plan_file(path: str, sources: Sources) -> Planned:
    return plan_either(None, path, sources)


def plan_model(reference: str, sources: Sources) -> Planned:
    return plan_either(reference, None, sources)


def plan_either(model: str | None, file: str | None, sources: Sources) -> Planned:
    declared = declare(model, file, sources, declared_pools, "plan")
    resource, facts, pools = declared.resource, declared.facts, declared.pools
    engine = choose_engine(resource.spec.engine)
    # Where taints were ignored, the warnings already name those nodes.
    passed_over = (
        [] if declared.warnings else explain_exclusions(declared.nodes or [], resource.spec)
    )
    placement = plan_deployment(resource.spec, facts, pools, engine.version, passed_over)
    warnings = [
        *declared.warnings,
        *_outgrown_instance(resource.spec, placement),
        *placement.plan.warnings,
    ]
    placement = replace(placement, plan=placement.plan.model_copy(update={"warnings": warnings}))
    return Planned(resource, facts, engine, placement, pools, declared.location)


def _outgrown_instance(spec: LLMDeploymentSpec, placement: Placement) -> list[str]:
    """Among a cluster's nodes an instance type names only a card, which may surprise."""
    gpu = placement.plan.gpu
    named = [instance_of(n) for n in spec.gpu.products or [] if names_product(n, gpu.product)]
    smaller = [instance for instance in named if instance and instance.gpus < gpu.count]
    if not smaller or len(smaller) < len(named):
        return []
    return [
        f"{smaller[0].name} has {counted(smaller[0].gpus, 'GPU')} and this plan takes {gpu.count}. "
        "Among a cluster's nodes an instance type stands only for its card."
    ]
