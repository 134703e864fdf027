"""From an observation to the objects that should exist and the status to report. Pure."""

from dataclasses import dataclass, field, replace

from ullage.api.base import Json
from ullage.api.status import Commitment, LLMDeploymentStatus
from ullage.controller import health
from ullage.controller.calibration import calibration
from ullage.controller.context_seen import context_seen
from ullage.controller.currency import plan_currency
from ullage.controller.failures import record_failures
from ullage.controller.findings import PAUSED, READY, RECONCILED, ROLLED_OUT, Finding
from ullage.controller.front import arrange_front
from ullage.controller.measurement import measure
from ullage.controller.memory import recall
from ullage.controller.observation import Observation
from ullage.controller.planning import (
    Planning,
    accepted,
    candidate_pools,
    choose_plan,
)
from ullage.controller.remediation import mend
from ullage.controller.replicas import Replicas, choose_replicas, removal_marks
from ullage.controller.reserve import reserve_finding
from ullage.controller.resolution import resolve_model
from ullage.controller.rollout import is_deployed, steer_rollout, template_digest
from ullage.controller.storage import CLAIM_NOT_FOUND, storage_finding
from ullage.controller.templates import Template, choose_template
from ullage.kube.pods import Pod
from ullage.manifests.children import base_url, engine_deployment, engine_service_and_budget
from ullage.manifests.installation import Installation
from ullage.manifests.names import ENGINE, name_conflict, selector

_IN_SYNC = Finding(RECONCILED, "True", "InSync", "Every object is as declared.")
_HELD = Finding(
    RECONCILED, "False", "Held", "The engines are left as they are until Ready's cause is gone."
)


@dataclass(frozen=True)
class Decision:
    status: LLMDeploymentStatus
    """Without its conditions, which are made from the findings once the writes are done."""
    findings: list[Finding]
    apply: list[Json] = field(default_factory=list)
    delete: list[Json] = field(default_factory=list)
    resize: Json | None = None
    """A patch for when the Deployment is not applied: its pods must still follow the load."""
    marks: list[Json] = field(default_factory=list)
    """Patches of pods, which go before everything else."""
    replicas: Replicas | None = None
    running: Commitment | None = None


def decide(seen: Observation, installation: Installation) -> Decision:
    resource, spec, live = seen.resource, seen.resource.spec, seen.deployment
    memory = recall(seen)
    candidates = candidate_pools(spec, seen.inventory, memory)
    resolution = resolve_model(seen, memory, candidates.wanted, installation)
    planning = choose_plan(spec, resolution.model, candidates, memory)
    storage = storage_finding(seen)
    conflict = _name_conflict(seen)

    blocker = _first_blocker(conflict, storage, planning.finding, resolution.finding)
    commitment = None if blocker else planning.commitment
    failures, remediation = record_failures(seen), None
    template = None
    if commitment:
        template = choose_template(resource, commitment, installation.hub, live, installation.ipv6)
        mending = mend(seen, commitment, failures, _running_it(seen, template))
        if mending.commitment is not commitment:
            template = choose_template(
                resource, mending.commitment, installation.hub, live, installation.ipv6
            )
        commitment, remediation = mending.commitment, mending.finding
        planning = Planning(accepted(commitment.plan), commitment.plan, commitment)
    if spec.paused and template and not is_deployed(seen, template.pod):
        blocker, commitment, template = PAUSED, None, None

    running = commitment or memory.commitment
    replicas = choose_replicas(seen, running)
    pod = template.pod if template else live["spec"]["template"] if live else None
    pool = commitment.pinned.pool if commitment and not spec.paused else None
    rollout = steer_rollout(seen, pod, replicas.count, pool) if pod else None
    updated, progress = (rollout.updated, rollout.finding) if rollout else ([], None)
    scheduled = health.scheduled(seen, running) if pod else None
    front = arrange_front(seen, running, installation)
    gateway = front.finding if pod else None
    plan = running.plan if running else None
    measured = measure(seen, updated, template_digest(pod), plan) if pod else None

    hindrances = _present(progress, scheduled, storage)
    findings = _present(
        health.ready(seen, blocker, updated, replicas.count, hindrances, gateway, failures.last),
        health.available(seen, front.reachable and pod is not None),
        resolution.finding,
        planning.finding,
        plan_currency(spec, commitment, template, candidates, seen.inventory)
        if commitment and template
        else None,
        storage,
        scheduled,
        progress,
        gateway,
        calibration(measured, plan) if plan else None,
        reserve_finding(seen, running, updated) if running else None,
        remediation,
        replicas.finding,
        PAUSED if spec.paused else conflict or (_HELD if blocker else _IN_SYNC),
    )
    status = LLMDeploymentStatus(
        observed_generation=resource.metadata.generation,
        model=resolution.model,
        plan=planning.plan,
        pinned=commitment.pinned if commitment else None,
        measured=measured,
        desired_replicas=replicas.count,
        replicas=len(seen.engines),
        ready_replicas=sum(engine.ready for engine in seen.engines),
        updated_replicas=len(updated),
        selector=",".join(f"{k}={v}" for k, v in selector(resource.metadata.name, ENGINE).items()),
        scaling=replicas.scaling,
        context=context_seen(seen),
        last_failure=failures.last,
        recent_crashes=failures.crashes or None,
        url=base_url(resource) if pod else None,
    )
    if spec.paused or conflict:
        return Decision(status, findings)

    apply, delete = _job_changes(seen, resolution.job)
    if pod:
        apply += [*front.objects, *engine_service_and_budget(resource)]
        delete += _leftovers(seen, apply)
    if commitment and template and rollout:
        apply.append(
            engine_deployment(
                resource,
                commitment,
                template.pod,
                replicas.count,
                template.record,
                rollout.keep_available,
            )
        )
    resize, marks = _resize(live, replicas.count), removal_marks(seen, running, replicas.count)
    return Decision(status, findings, apply, delete, resize, marks, replicas, running)


def failed(
    decision: Decision, before: LLMDeploymentStatus, reason: str, message: str, *, lasting: bool
) -> Decision:
    """The decision as it must be reported when it could not be carried out."""
    findings = {finding.type: finding for finding in decision.findings}
    problem = Finding.problem(RECONCILED, reason, message)
    findings[RECONCILED] = problem
    if lasting:
        findings[READY] = replace(problem, type=READY)
    if (progress := findings.get(ROLLED_OUT)) and progress.status == "False":
        findings[ROLLED_OUT] = replace(problem, type=ROLLED_OUT)
    # A new plan has not reached the pods, so it must not be remembered as running.
    pinned = decision.status.pinned if decision.status.pinned == before.pinned else None
    return Decision(decision.status.model_copy(update={"pinned": pinned}), list(findings.values()))


def _running_it(seen: Observation, template: Template) -> list[Pod]:
    """Failures of other pods say nothing of this plan."""
    if not is_deployed(seen, template.pod):
        return []
    return [pod for pod in seen.engines if pod.matches(template.pod)]


def _job_changes(seen: Observation, job: Json | None) -> tuple[list[Json], list[Json]]:
    wanted = job["metadata"]["name"] if job else None
    unwanted = [live for live in seen.jobs if live["metadata"]["name"] != wanted]
    return [job] if job and len(unwanted) == len(seen.jobs) else [], unwanted


def _leftovers(seen: Observation, wanted: list[Json]) -> list[Json]:
    """What was turned off. The engines' Deployment stays even when it is not applied."""
    kept = {(manifest["kind"], manifest["metadata"]["name"]) for manifest in wanted}
    return [
        live
        for key, live in seen.children.items()
        if key not in kept and live is not seen.deployment
    ]


def _resize(live: Json | None, replicas: int) -> Json | None:
    if live is None or live["spec"]["replicas"] == replicas:
        return None
    identity = {k: v for k, v in live["metadata"].items() if k in ("name", "namespace", "uid")}
    return {"kind": "Deployment", "metadata": identity, "spec": {"replicas": replicas}}


def _first_blocker(
    conflict: Finding | None, storage: Finding | None, planned: Finding, model: Finding
) -> Finding | None:
    missing_claim = storage if storage and storage.reason == CLAIM_NOT_FOUND else None
    unmet = [f for f in _present(conflict, missing_claim, planned, model) if f.status != "True"]
    # Without a definite problem the model is still being read, and the plan waits for that.
    return next((f for f in unmet if f.status == "False"), unmet[-1] if unmet else None)


def _name_conflict(seen: Observation) -> Finding | None:
    for live in seen.children.values():
        if conflict := name_conflict(live, seen.resource.metadata.name):
            return Finding.refused(RECONCILED, conflict)
    return None


def _present(*findings: Finding | None) -> list[Finding]:
    return [finding for finding in findings if finding]
