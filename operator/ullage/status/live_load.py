"""A deployment's load at this moment, read from its pods."""

import asyncio

from pydantic import Field, ValidationError

from ullage.api.base import Record
from ullage.api.gateway_report import REPORT_PATH, GatewayReport
from ullage.kube.pod_access import AccessDenied, PodAccess, PodUnreachable
from ullage.kube.pods import Pod
from ullage.manifests import engine_pod, gateway_pod
from ullage.manifests.names import DEPLOYMENT_LABEL, ENGINE, GATEWAY
from ullage.vllm.metrics import MetricsUnreadable, parse_load

_POLL_SECONDS = 2
# Each refusal is a line in the cluster's audit log.
_POLL_WHEN_DENIED_SECONDS = 60


class PodLoad(Record):
    pod: str
    running_requests: int | None = None
    waiting_requests: int | None = None
    kv_occupancy: float | None = None
    unavailable: str | None = None
    """Why there are no figures."""


class LiveLoad(Record):
    engines: list[PodLoad] = Field(default_factory=list)
    gateways: list[PodLoad] = Field(default_factory=list)
    unavailable: str | None = None
    """Why no pod could be read."""


class LoadReader:
    """Scrapes the engines and gateways of one deployment."""

    def __init__(self, access: PodAccess, namespace: str, name: str) -> None:
        self._access = access
        self._namespace, self._name = namespace, name
        self._denied = False
        self.latest: LiveLoad | None = None

    async def poll(self) -> None:
        while True:
            self.latest = await self.read()
            await asyncio.sleep(_POLL_WHEN_DENIED_SECONDS if self._denied else _POLL_SECONDS)

    async def read(self) -> LiveLoad:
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
            return LiveLoad(
                unavailable=causes[0] if self._denied else f"no pod gave it ({causes[0]})"
            )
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
