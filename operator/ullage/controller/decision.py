"""From an observation to the objects that should exist and the status to report. Pure."""

from dataclasses import dataclass, field, replace

from ullage.api.base import Json
from ullage.api.status import Commitment, LLMDeploymentStatus
from ullage.controller import health
from ullage.controller.findings import AUTOSCALING, READY, RECONCILED, Finding
from ullage.controller.memory import recall
from ullage.controller.observation import Observation
from ullage.controller.planning import candidate_pools, choose_plan, plan_currency
from ullage.controller.replicas import Replicas, choose_replicas
from ullage.controller.resolution import resolve_model
from ullage.controller.rollout import steer_rollout
from ullage.controller.storage import CLAIM_NOT_FOUND, storage_finding
from ullage.manifests.children import base_url, engine_deployment, services_and_budget
from ullage.manifests.engine_pod import engine_pod
from ullage.manifests.installation import Installation
from ullage.manifests.names import ENGINE, belongs_to, selector

_PAUSED = Finding(RECONCILED, "False", "Paused", "spec.paused is set, so nothing is changed.")
_IN_SYNC = Finding(RECONCILED, "True", "InSync", "Every object is as declared.")


@dataclass(frozen=True)
class Decision:
    status: LLMDeploymentStatus
    """Without its conditions, which are made from the findings once the writes are done."""
    findings: list[Finding]
    apply: list[Json] = field(default_factory=list)
    patch: list[Json] = field(default_factory=list)
    delete: list[Json] = field(default_factory=list)


def decide(seen: Observation, installation: Installation) -> Decision:
    resource, spec = seen.resource, seen.resource.spec
    memory = recall(seen)
    candidates = candidate_pools(spec, seen.nodes, memory)
    resolution = resolve_model(seen, memory, candidates.wanted, installation)
    planning = choose_plan(spec, resolution.model, candidates, memory)
    storage = storage_finding(seen)
    conflict = _name_conflict(seen)
    blocker = _first_blocker(conflict, storage, planning.finding, resolution.finding)

    commitment = None if blocker else planning.commitment
    running = commitment or memory.commitment
    replicas = _frozen_replicas(seen) if spec.paused else choose_replicas(seen, running)
    template = engine_pod(resource, commitment, installation.hub) if commitment else None
    if spec.paused and not blocker and not (template and _is_deployed(seen, template)):
        blocker = _PAUSED
    if seen.deployment and (spec.paused or template is None):
        template = seen.deployment["spec"]["template"]
    steerable = None if spec.paused else commitment
    rollout = steer_rollout(seen, template, replicas.count, steerable) if template else None
    updated = rollout.updated if rollout else []
    scheduled = health.scheduled(seen, running) if template else None
    progress = rollout.finding if rollout else None

    findings = [
        health.ready(
            seen, blocker, updated, replicas.count, _present(progress, scheduled, storage)
        ),
        health.available(seen),
        resolution.finding,
        planning.finding,
        plan_currency(spec, commitment, candidates) if commitment else None,
        storage,
        scheduled,
        progress,
        replicas.finding,
        _PAUSED if spec.paused else conflict or _IN_SYNC,
    ]
    status = LLMDeploymentStatus(
        observed_generation=resource.metadata.generation,
        model=resolution.model,
        plan=planning.plan,
        pinned=commitment.pinned if commitment and not blocker else None,
        desired_replicas=replicas.count,
        replicas=len(seen.engines),
        ready_replicas=sum(pod.ready for pod in seen.engines),
        updated_replicas=len(updated),
        selector=",".join(f"{k}={v}" for k, v in selector(resource.metadata.name, ENGINE).items()),
        scaling=replicas.scaling,
        url=base_url(resource) if template else None,
    )
    decision = Decision(status, _present(*findings))
    if spec.paused or conflict:
        return decision
    decision = _with_jobs(decision, seen, resolution.job)
    if template is None or rollout is None:
        return decision
    return _with_engines(decision, seen, commitment, template, replicas.count, rollout.in_place)


def failed(decision: Decision, before: LLMDeploymentStatus, reason: str, message: str) -> Decision:
    """The decision as it must be reported when it could not be carried out."""
    findings = {finding.type: finding for finding in decision.findings}
    findings[RECONCILED] = Finding.problem(RECONCILED, reason, message)
    findings[READY] = Finding.problem(READY, reason, message)
    # Neither a new plan nor a new replica count has reached the pods.
    pinned = decision.status.pinned if decision.status.pinned == before.pinned else None
    undone = {
        "pinned": pinned,
        "desired_replicas": before.desired_replicas,
        "scaling": before.scaling,
    }
    return Decision(decision.status.model_copy(update=undone), list(findings.values()))


def _with_jobs(decision: Decision, seen: Observation, job: Json | None) -> Decision:
    wanted = job["metadata"]["name"] if job else None
    exists = any(live["metadata"]["name"] == wanted for live in seen.jobs)
    return replace(
        decision,
        apply=[job] if job and not exists else [],
        delete=[live for live in seen.jobs if live["metadata"]["name"] != wanted],
    )


def _with_engines(
    decision: Decision,
    seen: Observation,
    commitment: Commitment | None,
    template: Json,
    replicas: int,
    in_place: bool,
) -> Decision:
    apply = decision.apply + services_and_budget(seen.resource)
    if commitment:
        engines = engine_deployment(
            seen.resource, commitment, template, replicas, in_place=in_place
        )
        return replace(decision, apply=[*apply, engines])
    # A refused edit leaves the pods' template alone, but they must still follow the load.
    live, patch = seen.deployment, []
    if live and live["spec"]["replicas"] != replicas:
        identity = {key: live["metadata"][key] for key in ("name", "namespace")}
        patch = [{"kind": "Deployment", "metadata": identity, "spec": {"replicas": replicas}}]
    return replace(decision, apply=apply, patch=patch)


def _first_blocker(
    conflict: Finding | None, storage: Finding | None, planned: Finding, model: Finding
) -> Finding | None:
    missing_claim = storage if storage and storage.reason == CLAIM_NOT_FOUND else None
    unmet = [f for f in _present(conflict, missing_claim, planned, model) if f.status != "True"]
    # Without a definite problem the model is still being read, and the plan waits for that.
    return next((f for f in unmet if f.status == "False"), unmet[-1] if unmet else None)


def _name_conflict(seen: Observation) -> Finding | None:
    for (kind, name), live in seen.children.items():
        if not belongs_to(live, seen.resource.metadata.name):
            message = (
                f"{kind} {name} exists and does not belong to this LLMDeployment. Delete it, or "
                "give the LLMDeployment another name."
            )
            return Finding.problem(RECONCILED, "NameConflict", message)
    return None


def _frozen_replicas(seen: Observation) -> Replicas:
    count = seen.deployment["spec"]["replicas"] if seen.deployment else 0
    if seen.resource.spec.autoscaling is None:
        return Replicas(count)
    # A lull cannot be vouched for across a pause.
    scaling = seen.status.scaling
    scaling = (
        scaling.model_copy(update={"lull": None}) if scaling and scaling.last_decision else None
    )
    return Replicas(count, scaling, replace(_PAUSED, type=AUTOSCALING))


def _is_deployed(seen: Observation, template: Json) -> bool:
    live = seen.deployment["spec"]["template"]["metadata"] if seen.deployment else {}
    return bool(template["metadata"]["annotations"].items() <= live.get("annotations", {}).items())


def _present(*findings: Finding | None) -> list[Finding]:
    return [finding for finding in findings if finding]
