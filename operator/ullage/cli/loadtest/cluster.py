"""An LLMDeployment as the target of a load test."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from ullage.api.refusal import Refusal
from ullage.cli.loadtest.cluster_readings import Reader
from ullage.cli.loadtest.cluster_subject import declaration, notes_on, require_serving, subject_of
from ullage.kube.kubeconfig import find_cluster
from ullage.kube.llm_deployments import Selection, StoredDeployment, find_deployments
from ullage.kube.pod_access import AccessDenied, PodAccess, PodUnreachable, pod_access
from ullage.kube.port_forward import Tunnel
from ullage.loadtest.target import Target
from ullage.manifests import engine_pod, gateway_pod
from ullage.manifests.names import ENGINE, GATEWAY

_TUNNEL_NOTE = (
    "Requests went through the API server's port-forward, which adds latency, most of all to each "
    "user's first request, and can limit throughput. For exact times, run the test in a pod of "
    "the cluster."
)
# Both ends of the connection on loopback, and the WebSocket.
_FILES_OF_A_TUNNELLED_USER = 3


@asynccontextmanager
async def deployment_target(
    name: str, *, namespace: str | None, context: str | None, kubeconfig: Path | None
) -> AsyncIterator[Target]:
    cluster = find_cluster(kubeconfig, context)
    selection = Selection.of(namespace or cluster.namespace, name)
    async with pod_access(cluster) as access:
        (found,) = await find_deployments(access.kube, cluster.context, selection)
        seen = StoredDeployment.of(found)
        require_serving(seen)
        resource, reader = declaration(seen), Reader(access, seen)
        notes = notes_on(resource, seen.status)
        if access.direct:
            root = str(seen.status.url).removesuffix("/v1")
        else:
            reader.front = await _tunnel(access, reader, resource.spec.gateway.enabled, seen.name)
            root, notes = reader.front.url, [_TUNNEL_NOTE, *notes]
        yield Target(
            base_urls=[f"{root}/v1"],
            subject=subject_of(resource, seen.status),
            read=reader.read,
            tokenize_url=f"{root}/tokenize",
            notes=notes,
            open_files_per_user=1 if access.direct else _FILES_OF_A_TUNNELLED_USER,
        )


async def _tunnel(access: PodAccess, reader: Reader, has_gateway: bool, name: str) -> Tunnel:
    component, port = (GATEWAY, gateway_pod.PORT) if has_gateway else (ENGINE, engine_pod.PORT)
    try:
        await reader.list_pods()
        if not reader.ready(component):
            raise Refusal("NotReady", f"{name} has no ready {component} pod; see `ullage status`")
        return await access.balance(lambda: reader.ready(component), port)
    except PodUnreachable as error:
        raise Refusal(
            "Forbidden" if isinstance(error, AccessDenied) else "Unreachable",
            f"cannot reach {name}: {error}. Or run the test in a pod of the cluster, or give a URL "
            "that leads to the deployment",
        ) from None
