"""Says when a newer plan, image or pod template exists than the one that runs."""

from ullage.api.plan import Plan
from ullage.api.refusal import Refusal
from ullage.api.spec import LLMDeploymentSpec
from ullage.api.status import Commitment
from ullage.controller.findings import PLAN_CURRENT, Finding
from ullage.controller.inventory import Inventory
from ullage.controller.planning import REPLAN_HINT, Candidates, in_brief
from ullage.controller.templates import Template
from ullage.gpus.measured import hosts_named_by
from ullage.sizing.planner import plan_deployment
from ullage.vllm.versions import choose_engine, image_on

_CURRENT = Finding(PLAN_CURRENT, "True", "Current", "No newer plan or default image exists.")
_TAKE_IT = f"To take it, which restarts the model, {REPLAN_HINT}."


def plan_currency(
    spec: LLMDeploymentSpec,
    running: Commitment,
    template: Template,
    candidates: Candidates,
    inventory: Inventory,
) -> Finding:
    if template.outdated:
        message = f"This release of Ullage would set up the pods differently. {_TAKE_IT}"
        return Finding(PLAN_CURRENT, "False", "NewerTemplate", message)
    # Planning would be most of the cost of a reconcile at rest.
    inputs = ("currency", spec, running, candidates.pools)
    return inventory.once(inputs, lambda: _replanned(spec, running, candidates))


def _replanned(spec: LLMDeploymentSpec, running: Commitment, candidates: Candidates) -> Finding:
    try:
        engine = choose_engine(spec.engine)
        image = spec.engine.image or image_on(running.pinned.pool, engine)
        if image != running.pinned.image:
            message = f"The default image is now {image}. {_TAKE_IT}"
            return Finding(PLAN_CURRENT, "False", "NewerImage", message)
        fresh = plan_deployment(spec, running.model, candidates.pools, engine.version)
    except Refusal:
        return _CURRENT
    is_same = running.pinned.remedies or _settings(fresh.plan) == _settings(running.plan)
    new_hosts = hosts_named_by(fresh.pool) - hosts_named_by(running.pinned.pool)
    if not fresh.runnable or (is_same and not new_hosts):
        return _CURRENT
    change = f"let pods onto node {min(new_hosts)}" if is_same else f"give {in_brief(fresh.plan)}"
    message = f"Planning again would {change}. {_TAKE_IT}"
    return Finding(PLAN_CURRENT, "False", "NewerPlan", message)


def _settings(plan: Plan) -> tuple[object, ...]:
    flags = (plan.max_num_seqs, plan.max_num_batched_tokens, plan.gpu_memory_utilization)
    return (plan.gpu, flags, plan.kv_cache_memory_bytes)
