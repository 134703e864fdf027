"""Reads the engines' load and the gateways' and agents' reports straight from their pods."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

import aiohttp
from pydantic import ValidationError
from yarl import URL

from ullage.api import gpu_report
from ullage.api.gateway_report import REPORT_PATH, GatewayReport
from ullage.api.gpu_report import GpuHistory, GpuReport
from ullage.kube.pods import Pod
from ullage.manifests import engine_pod, gateway_pod
from ullage.process.pages import read_page
from ullage.vllm.metrics import EngineLoad, MetricsUnreadable, parse_load

_TIMEOUT_SECONDS = 3
# A pod that hangs must not slow every tick of its deployment, so it seldom gets the whole time.
_SHORT_TIMEOUT_SECONDS = 0.25
_SHORT_TIMEOUT_FOR_SECONDS = 15

Reading = TypeVar("Reading")
Errors = dict[str, str]


class _NoPage(Exception):
    """The message says why, and quotes nothing that the pod sent."""


class Scraper:
    """Gives the reading of each pod that answered, and the error of each other."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._hanging: set[URL] = set()

    async def close(self) -> None:
        await self._session.close()

    async def loads(self, engines: Sequence[Pod]) -> tuple[dict[str, EngineLoad], Errors]:
        return await self._read_all(engines, engine_pod.PORT, "/metrics", parse_load)

    async def reports(self, gateways: Sequence[Pod]) -> tuple[dict[str, GatewayReport], Errors]:
        parse = GatewayReport.model_validate_json
        return await self._read_all(gateways, gateway_pod.ADMIN_PORT, REPORT_PATH, parse)

    async def gpu_report(self, agent: Pod) -> GpuReport | str:
        return await self._ask_agent(agent, gpu_report.REPORT_PATH, GpuReport.model_validate_json)

    async def gpu_history(self, agent: Pod) -> GpuHistory | str:
        return await self._ask_agent(agent, gpu_report.HISTORY_PATH, GpuHistory.model_validate_json)

    async def _ask_agent(
        self, agent: Pod, path: str, parse: Callable[[str], Reading]
    ) -> Reading | str:
        if agent.port is None:
            return "its agent declares no port"
        readings, errors = await self._read_all([agent], agent.port, path, parse)
        return f"at its agent, {errors[agent.name]}" if errors else readings[agent.name]

    async def _read_all(
        self, pods: Sequence[Pod], port: int, path: str, parse: Callable[[str], Reading]
    ) -> tuple[dict[str, Reading], Errors]:
        readings: dict[str, Reading] = {}
        errors: Errors = {}

        async def read(pod: Pod) -> None:
            try:
                readings[pod.name] = parse(await self._page(pod, port, path))
            except (_NoPage, MetricsUnreadable) as error:
                errors[pod.name] = str(error)
            except ValidationError:
                errors[pod.name] = f"{path} is not what this release of Ullage reads"

        await asyncio.gather(*map(read, pods))
        return readings, errors

    async def _page(self, pod: Pod, port: int, path: str) -> str:
        if pod.ip is None:
            raise _NoPage("it has no address")
        url = URL.build(scheme="http", host=pod.ip, port=port, path=path)
        seconds = _SHORT_TIMEOUT_SECONDS if url in self._hanging else _TIMEOUT_SECONDS
        try:
            # The pod runs the user's image, so it may neither redirect the operator nor fill it.
            async with (
                asyncio.timeout(seconds),
                self._session.get(url, allow_redirects=False) as reply,
            ):
                if reply.status != 200:
                    raise _NoPage(f"{path} answered {reply.status}")
                if (page := await read_page(reply)) is None:
                    raise _NoPage(f"{path} is larger than 4 MiB")
        except TimeoutError:
            if url not in self._hanging:
                self._hanging.add(url)
                loop = asyncio.get_running_loop()
                loop.call_later(_SHORT_TIMEOUT_FOR_SECONDS, self._hanging.discard, url)
            raise _NoPage(f"{path} did not answer in time") from None
        except aiohttp.ClientError:
            raise _NoPage("the connection failed") from None
        return page.decode(errors="replace")
