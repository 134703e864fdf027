"""The second stage of `decide`. It knows the model only through the replica groups."""

from dataclasses import dataclass

from ullage.api.base import Json
from ullage.api.conditions import ConditionType
from ullage.controller.decide.conditions import Condition, applicable
from ullage.controller.decide.observed import Observed
from ullage.controller.decide.plan.stage import PlanDecision
from ullage.controller.decide.plan.storage import exclusive_claims
from ullage.controller.decide.workload.gateway import gateway_resources
from ullage.controller.decide.workload.replicas import Replicas, choose_replicas, deletion_costs
from ullage.controller.decide.workload.rollout import Rollout, plan_rollout
from ullage.controller.decide.workload.room import Room
from ullage.manifests.installation import Installation


@dataclass(frozen=True)
class WorkloadDecision:
    """How the groups are to run."""

    replicas: Replicas
    pod_patches: list[Json]
    rollout: Rollout
    gateway: list[Json]
    """The gateway's resources, and the Service that clients call."""

    @property
    def conditions(self) -> list[Condition]:
        return applicable(self.rollout.condition, self.replicas.condition)


def arrange_workload(
    observed: Observed,
    planned: PlanDecision,
    autoscaled: Replicas | None,
    installation: Installation,
) -> WorkloadDecision:
    spec, status, now = observed.resource.spec, observed.status, observed.now
    groups, children = planned.groups, observed.children

    replicas = choose_replicas(spec, groups, status, children.engine_deployment, autoscaled)
    patches = deletion_costs(replicas.count, groups, children, observed.readings, now)
    if not groups:
        return WorkloadDecision(replicas, patches, Rollout([]), [])
    # The spec's placement is the group's, as long as the spec is not refused.
    room = None
    if not (planned.blocker or spec.paused):
        claims, nodes = exclusive_claims(observed.claims), observed.inventory.nodes
        room = Room(groups[0].pool, spec.pod_template, nodes, observed.pod_specs_by_node, claims)
    before = status.condition(ConditionType.ROLLED_OUT)
    was_complete = before is not None and before.status == "True"
    return WorkloadDecision(
        replicas,
        patches,
        plan_rollout(groups[0], replicas.count, spec.rollout, children, room, was_complete, now),
        gateway_resources(spec.gateway, spec.wake_timeout, groups, children, installation),
    )
