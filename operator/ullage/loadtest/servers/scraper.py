"""The pods of a deployment under test: their metrics, their GPUs and their crashes."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime

from pydantic import ValidationError

from ullage.api.diagnosis import NOT_ABOUT_MEMORY
from ullage.api.failure import Crash
from ullage.api.gpu_report import REPORT_PATH, GpuMemory, GpuReport
from ullage.api.refusal import Refusal
from ullage.kube.errors import KubeError
from ullage.kube.kinds import LLM_DEPLOYMENT
from ullage.kube.llm_deployments import StoredDeployment
from ullage.kube.pod_access import AccessDenied, PodAccess, PodUnreachable
from ullage.kube.pods import Pod
from ullage.kube.port_forward import Tunnel
from ullage.loadtest.analysis.server_stats import ServerSample
from ullage.manifests import engine_pod, gateway_pod
from ullage.manifests.installation import AGENT_LABELS
from ullage.manifests.names import DEPLOYMENT_LABEL, ENGINE, GATEWAY

_STATUS_SECONDS = 3
# Where the documented installation puts the agents, for a user who may not search every namespace.
_USUAL_NAMESPACE = "ullage-agent"
_AGENT_RETRY_SECONDS = 15
_METRICS_PORTS: dict[str | None, int] = {ENGINE: engine_pod.PORT, GATEWAY: gateway_pod.ADMIN_PORT}

_Exit = tuple[str, datetime]


class DeploymentScraper:
    """Each scrape lists the pods anew, and the port-forward follows that list."""

    def __init__(self, access: PodAccess, start: StoredDeployment) -> None:
        self._access = access
        self._namespace, self._name = start.namespace, start.name
        self._agents: dict[str, Pod] = {}
        self._agent_errors: dict[str, tuple[float, str]] = {}
        self._pods: list[Pod] = []
        self._earlier = set(_crashes_of(start))
        self._listed = False
        # The status keeps only the last 20.
        self._crashes: dict[_Exit, Crash] = {}
        self._tunnel: Tunnel | None = None

    async def port_forward(self, has_gateway: bool) -> str:
        """Returns a URL on loopback that leads to the pods that the Service would."""
        component, port = (GATEWAY, gateway_pod.PORT) if has_gateway else (ENGINE, engine_pod.PORT)

        def ready() -> list[Pod]:
            return [pod for pod in self._pods if pod.component == component and pod.ready]

        try:
            await self._list_pods()
            if not ready():
                message = f"{self._name} has no ready {component} pod; see `ullage status`"
                raise Refusal("NotReady", message)
            self._tunnel = await self._access.balance(ready, port)
        except PodUnreachable as error:
            fix = "run the test in a pod of the cluster, or give a URL that leads to the deployment"
            raise Refusal("Unreachable", f"cannot reach {self._name}: {error}. Or {fix}") from None
        return self._tunnel.url

    async def scrape(self) -> ServerSample:
        sample = ServerSample()
        try:
            await self._list_pods()
        except PodUnreachable as error:
            sample.warnings.append(f"The deployment's pods could not be listed: {error}.")
        pods = [pod for pod in self._pods if pod.component in _METRICS_PORTS and pod.loaded]
        await self._access.close_other_tunnels([*self._pods, *self._agents.values()])
        engines = [pod for pod in pods if pod.component == ENGINE]
        nodes = {str(pod.node_name) for pod in engines}
        sample.ooms, *_ = await asyncio.gather(
            self._ooms(sample.warnings),
            asyncio.gather(*(self._add_gpus(sample, node, engines) for node in nodes)),
            asyncio.gather(*(self._add_metrics(sample, pod) for pod in pods)),
        )
        if self._tunnel and (failure := self._tunnel.failure):
            message = f"A port-forward failed, which counts as an error: {failure.message}."
            sample.warnings.append(message)
        sample.warnings.sort()
        return sample

    async def _list_pods(self) -> None:
        self._pods = await self._access.pods(self._namespace, {DEPLOYMENT_LABEL: self._name})
        if not self._listed:
            self._earlier |= self._exits()
            self._listed = True

    async def _add_metrics(self, sample: ServerSample, pod: Pod) -> None:
        try:
            text = await self._access.get(pod, _METRICS_PORTS[pod.component], "/metrics")
            sample.add_metrics(pod.name, text, is_gateway=pod.component == GATEWAY)
        except PodUnreachable as error:
            sample.warnings.append(f"The metrics of pod {pod.name} could not be read: {error}.")

    async def _add_gpus(self, sample: ServerSample, node: str, engines: list[Pod]) -> None:
        """Finds the node's agent once, and again some time after an error."""
        retry_at, cause = self._agent_errors.get(node, (0, ""))
        if time.monotonic() >= retry_at:
            try:
                agent = self._agents[node] = self._agents.get(node) or await self._agent_on(node)
                body = await self._access.get(agent, agent.port or 0, REPORT_PATH)
                sample.gpus += _memory_used_by(engines, body)
                return
            except PodUnreachable as error:
                cause = str(error)
                # A slow answer is worth another try at once, and a missing permission is not.
                if self._agents.pop(node, None) is None or isinstance(error, AccessDenied):
                    self._agent_errors[node] = time.monotonic() + _AGENT_RETRY_SECONDS, cause
        sample.warnings.append(f"GPU memory could not be read: {cause}.")

    async def _agent_on(self, node: str) -> Pod:
        found, absent = [], "no node agent runs beside the engines; set the chart's agent.enabled"
        try:
            found = await self._access.pods(None, AGENT_LABELS, node)
        except AccessDenied:
            with suppress(AccessDenied):
                found = await self._access.pods(_USUAL_NAMESPACE, AGENT_LABELS, node)
            absent = (
                "no node agent is visible to you; if the chart's agent.enabled is set, ask to list "
                "and port-forward to its pods"
            )
        if agent := next((pod for pod in found if pod.loaded and pod.port), None):
            return agent
        raise PodUnreachable(absent)

    async def _ooms(self, warnings: list[str]) -> Counter[str] | None:
        try:
            async with asyncio.timeout(_STATUS_SECONDS):
                resource = await self._access.kube.get(LLM_DEPLOYMENT, self._namespace, self._name)
            if resource is None:
                raise Refusal("NotFound", "the deployment was deleted")
            recorded = _crashes_of(StoredDeployment.of(resource))
        except (KubeError, Refusal, TimeoutError) as error:
            cause = getattr(error, "message", "the API server did not answer in time")
            warnings.append(f"OOMs could not be read from the deployment's status: {cause}.")
            return None
        self._crashes |= {key: recorded[key] for key in recorded.keys() - self._earlier}
        ooms: Counter[str] = Counter()
        for (pod, _), crash in self._crashes.items():
            if crash.phase in NOT_ABOUT_MEMORY:
                warnings.append(f"Pod {pod} crashed with no sign of an OOM; see `ullage status`.")
            else:
                ooms[crash.phase] += 1
        undiagnosed = self._exits() - self._earlier - self._crashes.keys()
        return None if undiagnosed and not ooms else ooms

    def _exits(self) -> set[_Exit]:
        engines = (pod for pod in self._pods if pod.component == ENGINE and pod.active)
        return {(pod.name, ended) for pod in engines if (ended := pod.last_exit_at)}


def _crashes_of(stored: StoredDeployment) -> dict[_Exit, Crash]:
    return {(crash.pod, crash.time): crash for crash in stored.status.recent_crashes or []}


def _memory_used_by(engines: list[Pod], agent_report: str) -> list[GpuMemory]:
    try:
        report = GpuReport.model_validate_json(agent_report)
    except ValidationError:
        raise PodUnreachable("the node agent is of another release than this ullage") from None
    if report.state != "Ok":
        raise PodUnreachable(f"a node agent says {report.state}: {report.message}".rstrip("."))
    own = [gpu.memory for gpu in report.devices if any(gpu.runs(pod.uid) for pod in engines)]
    if memories := [memory for memory in own if memory]:
        return memories
    raise PodUnreachable("a node agent sees no engine on its GPUs")
