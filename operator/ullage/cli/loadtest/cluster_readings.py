"""One look at a deployment under test: its pods' metrics, its GPUs and its crashes."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from ullage.api.diagnosis import NOT_ABOUT_MEMORY
from ullage.api.failure import Crash
from ullage.api.refusal import Refusal
from ullage.cli.loadtest.cluster_gpus import AgentReader
from ullage.kube.errors import KubeError
from ullage.kube.kinds import LLM_DEPLOYMENT
from ullage.kube.llm_deployments import StoredDeployment
from ullage.kube.pod_access import PodAccess, PodUnreachable
from ullage.kube.pods import Pod
from ullage.kube.port_forward import Tunnel
from ullage.loadtest.target import Readings
from ullage.manifests import engine_pod, gateway_pod
from ullage.manifests.names import DEPLOYMENT_LABEL, ENGINE, GATEWAY

_STATUS_SECONDS = 3

_Exit = tuple[str, datetime]


class Reader:
    def __init__(self, access: PodAccess, start: StoredDeployment) -> None:
        self._access = access
        self._namespace, self._name = start.namespace, start.name
        self._agents = AgentReader(access)
        self._pods: list[Pod] = []
        self._earlier = set(_crashes_of(start))
        self._listed = False
        # The status keeps only the last 20.
        self._crashes: dict[_Exit, Crash] = {}
        self.front: Tunnel | None = None

    def ready(self, component: str) -> list[Pod]:
        return [pod for pod in self._pods if pod.component == component and pod.ready]

    async def list_pods(self) -> None:
        self._pods = await self._access.pods(self._namespace, {DEPLOYMENT_LABEL: self._name})
        if not self._listed:
            self._earlier |= self._exits()
            self._listed = True

    async def read(self) -> Readings:
        gaps: list[str] = []
        try:
            await self.list_pods()
        except PodUnreachable as error:
            gaps.append(f"The deployment's pods could not be listed: {error}.")
        engines, gateways = (
            [pod for pod in self._pods if pod.component == component and pod.loaded]
            for component in (ENGINE, GATEWAY)
        )
        await self._access.close_other_tunnels([*self._pods, *self._agents.pods])
        engine_pages, gateway_pages, gpus, ooms = await asyncio.gather(
            self._pages(engines, engine_pod.PORT, gaps),
            self._pages(gateways, gateway_pod.ADMIN_PORT, gaps),
            self._agents.gpus_of(engines, gaps),
            self._ooms(gaps),
        )
        if self.front and (failure := self.front.failure):
            gaps.append(f"A port-forward failed, which counts as an error: {failure.message}.")
        return Readings(engine_pages, gateway_pages, gpus, ooms, sorted(set(gaps)))

    async def _pages(self, pods: Sequence[Pod], port: int, gaps: list[str]) -> dict[str, str]:
        pages = {}

        async def read(pod: Pod) -> None:
            try:
                pages[pod.name] = await self._access.get(pod, port, "/metrics")
            except PodUnreachable as error:
                gaps.append(f"The metrics of pod {pod.name} could not be read: {error}.")

        await asyncio.gather(*map(read, pods))
        return pages

    async def _ooms(self, gaps: list[str]) -> Counter[str] | None:
        try:
            async with asyncio.timeout(_STATUS_SECONDS):
                await self._note_crashes()
        except (KubeError, Refusal, TimeoutError) as error:
            cause = getattr(error, "message", "the API server did not answer in time")
            gaps.append(f"OOMs could not be read from the deployment's status: {cause}.")
            return None
        crashes = self._crashes.values()
        for crash in crashes:
            if crash.phase in NOT_ABOUT_MEMORY:
                gaps.append(f"Pod {crash.pod} crashed with no sign of an OOM; see `ullage status`.")
        ooms = Counter[str](c.phase for c in crashes if c.phase not in NOT_ABOUT_MEMORY)
        undiagnosed = self._exits() - self._earlier - self._crashes.keys()
        return None if undiagnosed and not ooms else ooms

    async def _note_crashes(self) -> None:
        resource = await self._access.kube.get(LLM_DEPLOYMENT, self._namespace, self._name)
        if resource is None:
            raise Refusal("NotFound", "the deployment was deleted")
        recorded = _crashes_of(StoredDeployment.of(resource))
        self._crashes |= {key: recorded[key] for key in recorded.keys() - self._earlier}

    def _exits(self) -> set[_Exit]:
        engines = (pod for pod in self._pods if pod.component == ENGINE and pod.active)
        return {(pod.name, ended) for pod in engines if (ended := pod.last_exit_at)}


def _crashes_of(seen: StoredDeployment) -> dict[_Exit, Crash]:
    return {(crash.pod, crash.time): crash for crash in seen.status.recent_crashes or []}
