"""An LLMDeployment as the server under test: the way to it, and what its spec and status say."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from ullage.api.conditions import ConditionType
from ullage.api.plan import Plan
from ullage.api.refusal import Refusal
from ullage.api.resource import API_VERSION, KIND, LLMDeployment, parse_resource
from ullage.api.status import LLMDeploymentStatus, Measured
from ullage.kube.kubeconfig import find_cluster
from ullage.kube.llm_deployments import Selection, StoredDeployment, find_deployments
from ullage.kube.pod_access import pod_access
from ullage.loadtest.results import ServerInfo
from ullage.loadtest.servers.sampler import ServerUnderTest
from ullage.loadtest.servers.scraper import DeploymentScraper
from ullage.manifests.names import served_names

_TUNNEL_NOTE = (
    "Requests went through the API server's port-forward, which adds latency, most of all to each "
    "user's first request, and can limit throughput. For exact times, run the test in a pod of "
    "the cluster."
)
# Both ends of the connection on loopback, and the WebSocket.
_FILES_OF_A_TUNNELLED_USER = 3


@asynccontextmanager
async def open_deployment(
    name: str, namespace: str | None, context: str | None, kubeconfig: Path | None
) -> AsyncIterator[ServerUnderTest]:
    cluster = find_cluster(kubeconfig, context)
    selection = Selection.of(namespace or cluster.namespace, name)
    async with pod_access(cluster) as access:
        (found,) = await find_deployments(access.kube, cluster.context, selection)
        stored = StoredDeployment.of(found)
        _require_serving(stored)
        resource, scraper = _parsed(stored), DeploymentScraper(access, stored)
        info, notes = _server_info(resource, stored.status), _notes(resource, stored.status)
        url, files = str(stored.status.url).removesuffix("/v1"), 1
        if not access.direct:
            url = await scraper.port_forward(resource.spec.gateway.enabled)
            notes, files = [_TUNNEL_NOTE, *notes], _FILES_OF_A_TUNNELLED_USER
        yield ServerUnderTest(url, info, scraper.scrape, notes, files)


def _require_serving(stored: StoredDeployment) -> None:
    title, ready = f"{stored.namespace}/{stored.name}", stored.status.condition(ConditionType.READY)
    follow = f"`ullage status {stored.name} -n {stored.namespace} --watch`"
    if ready is None or stored.outdated:
        message = f"the operator has not acted on the spec of {title} yet; follow it with {follow}"
        raise Refusal("NotReady", message)
    if ready.status != "True":
        cause = f"{title} is not ready ({ready.reason}): {ready.message}"
        raise Refusal("NotReady", f"{cause} Follow it with {follow}")
    if not stored.status.ready_replicas:
        raise Refusal(
            "Asleep",
            f"{title} sleeps at zero replicas, so the test would measure its start; wake it with "
            "one request, or set autoscaling.minReplicas to 1 for the test",
        )


def _parsed(stored: StoredDeployment) -> LLMDeployment:
    metadata = {"name": stored.name, "namespace": stored.namespace}
    try:
        return parse_resource(
            {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": stored.spec}
        )
    except Refusal as refusal:
        cause = f"cannot read the spec of {stored.name} ({refusal.message})"
        fix = "install the version of ullage that the operator has"
        raise Refusal(refusal.reason, f"{cause}; {fix}") from None


def _server_info(resource: LLMDeployment, status: LLMDeploymentStatus) -> ServerInfo:
    """A model that could not be sized has zeros in its plan, which are no figures."""
    spec, plan, measured = resource.spec, status.plan, status.measured or Measured(template="")
    sized = plan if plan and plan.kv_bytes_per_token else None
    return ServerInfo(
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


def _notes(resource: LLMDeployment, status: LLMDeploymentStatus) -> list[str]:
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
