"""The memory of the engines' own GPUs, from the agents on their nodes."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from ullage.api.gpu_report import REPORT_PATH, GpuMemory, GpuReport
from ullage.kube.pod_access import AccessDenied, PodAccess, PodUnreachable
from ullage.kube.pods import Pod
from ullage.loadtest.analysis.server_stats import ServerSample
from ullage.manifests.installation import AGENT_LABELS

# Where the documented installation puts them, for a user who may not search every namespace.
_USUAL_NAMESPACE = "ullage-agent"
_RETRY_SECONDS = 15


class AgentScraper:
    """Finds the agent of each node once, and again some time after an error."""

    def __init__(self, access: PodAccess) -> None:
        self._access = access
        self._agents: dict[str, Pod] = {}
        self._errors: dict[str, tuple[float, str]] = {}

    @property
    def pods(self) -> list[Pod]:
        return list(self._agents.values())

    async def add_gpus(self, sample: ServerSample, engines: Sequence[Pod]) -> None:
        async def add(node: str) -> None:
            retry_at, cause = self._errors.get(node, (0, ""))
            if time.monotonic() >= retry_at:
                try:
                    sample.gpus.extend(_used_by(engines, await self._report(node)))
                    return
                except PodUnreachable as error:
                    cause = str(error)
                    # A slow answer is worth another try at once, and a missing permission is not.
                    if self._agents.pop(node, None) is None or isinstance(error, AccessDenied):
                        self._errors[node] = time.monotonic() + _RETRY_SECONDS, cause
            sample.warnings.append(f"GPU memory could not be read: {cause}.")

        await asyncio.gather(*map(add, {str(pod.node_name) for pod in engines}))

    async def _report(self, node: str) -> GpuReport:
        agent = self._agents[node] = self._agents.get(node) or await self._agent_on(node)
        try:
            body = await self._access.get(agent, agent.port or 0, REPORT_PATH)
            return GpuReport.model_validate_json(body)
        except ValidationError:
            raise PodUnreachable("the node agent is of another release than this ullage") from None

    async def _agent_on(self, node: str) -> Pod:
        try:
            found = await self._access.pods(None, AGENT_LABELS, node)
        except AccessDenied:
            found = []
            with suppress(AccessDenied):
                found = await self._access.pods(_USUAL_NAMESPACE, AGENT_LABELS, node)
            absent = (
                "no node agent is visible to you; if the chart's agent.enabled is set, ask to list "
                "and port-forward to its pods"
            )
        else:
            absent = "no node agent runs beside the engines; set the chart's agent.enabled"
        if agent := next((pod for pod in found if pod.loaded and pod.port), None):
            return agent
        raise PodUnreachable(absent)


def _used_by(engines: Sequence[Pod], report: GpuReport) -> list[GpuMemory]:
    if report.state != "Ok":
        raise PodUnreachable(f"a node agent says {report.state}: {report.message}".rstrip("."))
    own = [gpu.memory for gpu in report.devices if any(gpu.runs(pod.uid) for pod in engines)]
    if memories := [memory for memory in own if memory]:
        return memories
    raise PodUnreachable("a node agent sees no engine on its GPUs")
