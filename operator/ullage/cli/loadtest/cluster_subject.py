"""What a deployment's spec and status say about a load test of it."""

from ullage.api.plan import Plan
from ullage.api.refusal import Refusal
from ullage.api.resource import API_VERSION, KIND, LLMDeployment, parse_resource
from ullage.api.status import LLMDeploymentStatus, Measured
from ullage.kube.llm_deployments import StoredDeployment
from ullage.loadtest.records import Subject
from ullage.manifests.names import served_names


def require_serving(seen: StoredDeployment) -> None:
    title, ready = f"{seen.namespace}/{seen.name}", seen.status.condition("Ready")
    follow = f"`ullage status {seen.name} -n {seen.namespace} --watch`"
    if ready is None or seen.outdated:
        message = f"the operator has not acted on the spec of {title} yet; follow it with {follow}"
        raise Refusal("NotReady", message)
    if ready.status != "True":
        cause = f"{title} is not ready ({ready.reason}): {ready.message}"
        raise Refusal("NotReady", f"{cause} Follow it with {follow}")
    if not seen.status.ready_replicas:
        raise Refusal(
            "Asleep",
            f"{title} sleeps at zero replicas, so the test would measure its start; wake it with "
            "one request, or set autoscaling.minReplicas to 1 for the test",
        )


def declaration(seen: StoredDeployment) -> LLMDeployment:
    metadata = {"name": seen.name, "namespace": seen.namespace}
    try:
        return parse_resource(
            {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": seen.spec}
        )
    except Refusal as refusal:
        raise Refusal(
            refusal.reason,
            f"cannot read the spec of {seen.name} ({refusal.message}); install the version of "
            "ullage that the operator has",
        ) from None


def subject_of(resource: LLMDeployment, status: LLMDeploymentStatus) -> Subject:
    """A model that could not be sized has zeros in its plan, which are no figures."""
    spec, plan, measured = resource.spec, status.plan, status.measured or Measured(template="")
    sized = plan if plan and plan.kv_bytes_per_token else None
    return Subject(
        name=f"{resource.metadata.namespace}/{resource.metadata.name}",
        model=served_names(resource)[0],
        replicas=status.ready_replicas,
        gpu=plan.gpu if plan and plan.gpu.count else None,
        budget=sized.budget if sized and sized.gpu.memory_bytes else None,
        weights_bytes=measured.weights_bytes or (sized.budget.weights_bytes if sized else None),
        kv_cache_tokens=measured.kv_cache_tokens or (sized.kv_cache_tokens if sized else None),
        max_model_len=spec.context.max_tokens,
        max_num_seqs=(plan.max_num_seqs or None) if plan else None,
        typical_tokens=spec.context.typical_tokens,
        reserve_percent=spec.gpu.reserve_percent,
        concurrent_requests=spec.capacity.concurrent_requests,
        kv_cache_low_tokens=_low_bound_tokens(sized) if sized else None,
        min_tokens_per_second=spec.capacity.min_tokens_per_second,
        overrides=list(spec.engine.overrides.to_json()),
    )


def _low_bound_tokens(plan: Plan) -> int | None:
    if plan.budget.kv_cache_bytes <= 0:
        return None
    return plan.kv_cache_tokens * plan.kv_cache_low_bytes // plan.budget.kv_cache_bytes


def notes_on(resource: LLMDeployment, status: LLMDeploymentStatus) -> list[str]:
    spec, notes = resource.spec, []
    if spec.autoscaling and spec.autoscaling.max_replicas > max(1, spec.autoscaling.min_replicas):
        notes.append(
            f"The deployment is autoscaled up to {spec.autoscaling.max_replicas} replicas and "
            f"began with {status.ready_replicas}, so steps may have had different numbers. To "
            "measure a fixed size, set minReplicas and maxReplicas alike."
        )
    if status.replicas > status.updated_replicas:
        notes.append("A rollout was under way, so some replicas ran an earlier spec.")
    if spec.gateway.enabled and spec.gateway.overflow:
        notes.append(
            "The gateway has an overflow. Requests that its queue could not hold were sent "
            "there, and count as refusals."
        )
    if status.plan and status.plan.gpu.shared:
        notes.append("The GPU is shared, so its memory figures include the other pods on it.")
    return notes
