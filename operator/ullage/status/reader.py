"""Reads the selected LLMDeployments and the load of their pods, once or as a watch."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace
from http import HTTPStatus

from pydantic import ValidationError

from ullage.api.base import Json
from ullage.api.gateway_report import REPORT_PATH, GatewayReport
from ullage.api.refusal import Refusal
from ullage.kube.errors import KubeError
from ullage.kube.informer import Informer
from ullage.kube.kinds import LLM_DEPLOYMENT
from ullage.kube.kubeconfig import Cluster
from ullage.kube.llm_deployments import Selection, explain_error, find_deployments
from ullage.kube.pod_access import AccessDenied, PodAccess, PodUnreachable, pod_access
from ullage.kube.pods import Pod
from ullage.kube.port_forward import until_first_ends
from ullage.manifests import engine_pod, gateway_pod
from ullage.manifests.names import DEPLOYMENT_LABEL, ENGINE, GATEWAY
from ullage.status.snapshot import LiveLoad, PodLoad, Snapshot
from ullage.vllm.metrics import MetricsUnreadable, parse_load

_REFRESH_SECONDS = 0.25
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 10.0
_ONE_GROUP = ("", "")
_POLL_SECONDS = 2
# Each refusal is a line in the cluster's audit log.
_POLL_WHEN_DENIED_SECONDS = 60


async def read_snapshots(cluster: Cluster, selection: Selection) -> list[Snapshot]:
    async with pod_access(cluster) as access:
        resources = await find_deployments(access.kube, cluster.context, selection)
        return _snapshots(resources, await _LoadReader(access, selection).read())


async def watch_snapshots(
    cluster: Cluster, selection: Selection, on_update: Callable[[list[Snapshot], str | None], None]
) -> None:
    """While the connection is lost, `on_update` gets the last snapshots and the error.

    Only the first read may raise: a server that restarts gives every kind of error.
    """
    snapshots: list[Snapshot] | None = None
    retry_seconds = _FIRST_RETRY_SECONDS

    def show(resources: list[Json], live: LiveLoad | None) -> None:
        nonlocal snapshots, retry_seconds
        if snapshots is None:
            selection.require_among(resources, cluster.context)
        snapshots = _snapshots(selection.among(resources), live)
        on_update(snapshots, None)
        retry_seconds = _FIRST_RETRY_SECONDS

    while True:
        try:
            async with pod_access(cluster) as access:
                await _follow(access, selection, show)
        except (KubeError, Refusal) as error:
            cause = explain_error(error, cluster.context, selection)
            if snapshots is None:
                raise Refusal(error.reason, cause) from None
            # An expired resourceVersion is routine.
            if not (isinstance(error, KubeError) and error.status == HTTPStatus.GONE):
                on_update(snapshots, f"{cause}. Trying again.")
        await asyncio.sleep(retry_seconds)
        retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)


async def _follow(
    access: PodAccess, selection: Selection, show: Callable[[list[Json], LiveLoad | None], None]
) -> None:
    """Shows what exists and its load, a few times a second, until the connection fails."""
    reader = _LoadReader(access, selection)
    informer = Informer(
        access.kube,
        LLM_DEPLOYMENT,
        group_of=lambda _: _ONE_GROUP,
        on_change=lambda _: None,
        namespace=selection.namespace,
    )

    async def refresh() -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            if informer.synced.is_set() and (reader.latest or not selection.name):
                show(informer.group(_ONE_GROUP), reader.latest)

    await until_first_ends(informer.run_until_failure(), reader.poll(), refresh())


def _snapshots(resources: Iterable[Json], live: LiveLoad | None) -> list[Snapshot]:
    snapshots = (replace(Snapshot.of(resource), live=live) for resource in resources)
    return sorted(snapshots, key=lambda each: (each.namespace, each.name))


class _LoadReader:
    """Scrapes the engines and gateways of one deployment."""

    def __init__(self, access: PodAccess, selection: Selection) -> None:
        self._access, self._namespace, self._name = access, selection.namespace, selection.name
        self._denied = False
        self.latest: LiveLoad | None = None

    async def poll(self) -> None:
        while True:
            self.latest = await self.read()
            await asyncio.sleep(_POLL_WHEN_DENIED_SECONDS if self._denied else _POLL_SECONDS)

    async def read(self) -> LiveLoad | None:
        """A list reads no pods, so that it costs one call however long it is."""
        if not self._name:
            return None
        self._denied = False
        try:
            listed = await self._access.pods(self._namespace, {DEPLOYMENT_LABEL: self._name})
        except PodUnreachable as error:
            return LiveLoad(unavailable=self._cause(error))
        pods = sorted((pod for pod in listed if pod.loaded), key=lambda pod: pod.name)
        await self._access.close_other_tunnels(pods)
        engines, gateways = await asyncio.gather(
            asyncio.gather(*(self._load(pod) for pod in pods if pod.component == ENGINE)),
            asyncio.gather(*(self._load(pod) for pod in pods if pod.component == GATEWAY)),
        )
        causes = [each.unavailable for each in (*engines, *gateways)]
        if causes and all(causes):
            cause = causes[0] if self._denied else f"no pod gave it ({causes[0]})"
            return LiveLoad(unavailable=cause)
        return LiveLoad(engines=engines, gateways=gateways)

    async def _load(self, pod: Pod) -> PodLoad:
        try:
            if pod.component == GATEWAY:
                body = await self._access.get(pod, gateway_pod.ADMIN_PORT, REPORT_PATH)
                demand = GatewayReport.model_validate_json(body).demand
                return PodLoad(pod=pod.name, waiting_requests=demand.queued_requests)
            load = parse_load(await self._access.get(pod, engine_pod.PORT, "/metrics"))
        except (PodUnreachable, MetricsUnreadable) as error:
            return PodLoad(pod=pod.name, unavailable=self._cause(error))
        except ValidationError:
            return PodLoad(pod=pod.name, unavailable="it is of another release than this ullage")
        return PodLoad(
            pod=pod.name,
            running_requests=load.running_requests,
            waiting_requests=load.waiting_requests,
            kv_occupancy=load.kv_occupancy,
        )

    def _cause(self, error: Exception) -> str:
        self._denied |= isinstance(error, AccessDenied)
        return str(error)
