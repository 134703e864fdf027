"""A server that is known only by its URL."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
from pydantic import ValidationError

from ullage.api.gpu_report import REPORT_PATH, GpuReport
from ullage.loadtest.client import bearer, failure_words, read_page
from ullage.loadtest.records import Subject
from ullage.loadtest.samples import GATEWAY_PREFIX
from ullage.loadtest.target import GpuUse, Readings, Target

_READ_SECONDS = 3
_NO_GPUS = (
    "GPU memory is missing. Name a node agent with --agent-url, or test a deployment by name."
)
_NO_OOMS = "Out-of-memory errors are counted only for a deployment that is tested by name."


@dataclass(frozen=True)
class Addresses:
    server: str
    metrics: Sequence[str] = ()
    """Pages of engines and gateways, beside the server's own."""
    agents: Sequence[str] = ()
    gpu_indexes: Sequence[int] = ()

    @property
    def root(self) -> str:
        path = self.server.rstrip("/").removesuffix("/completions").removesuffix("/chat")
        return path.removesuffix("/v1")


class _Unread(Exception):
    pass


@asynccontextmanager
async def url_target(
    addresses: Addresses, subject: Subject, key: str | None
) -> AsyncIterator[Target]:
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_READ_SECONDS)) as http:
        notes = [_NO_OOMS] if addresses.agents else [_NO_GPUS, _NO_OOMS]
        reader = _Reader(http, addresses, key)
        yield Target([f"{addresses.root}/v1"], subject, reader.read, notes=notes)


def _with_path(url: str, path: str) -> str:
    return url if urlsplit(url).path.strip("/") else url.rstrip("/") + path


class _Reader:
    def __init__(self, http: aiohttp.ClientSession, addresses: Addresses, key: str | None) -> None:
        self._http = http
        self._addresses = addresses
        self._key = key
        self._pages = list(dict.fromkeys(_with_path(url, "/metrics") for url in addresses.metrics))
        self._own_page: str | None = f"{addresses.root}/metrics"

    async def read(self) -> Readings:
        if self._own_page:
            await self._consider_own_page(self._own_page)
            self._own_page = None
        engines: dict[str, str] = {}
        gateways: dict[str, str] = {}
        gpus: list[GpuUse] = []
        gaps: list[str] = []

        async def read_metrics(url: str) -> None:
            try:
                page = await self._get(url)
                (gateways if GATEWAY_PREFIX in page else engines)[url] = page
            except _Unread as why:
                gaps.append(
                    f"{url} could not be read ({why}). Name the pages of the engines, and of a "
                    "gateway's admin port, with --metrics-url."
                )

        async def read_agent(url: str) -> None:
            try:
                gpus.extend(self._gpus_in(await self._get(url)))
            except _Unread as why:
                gaps.append(f"GPU memory could not be read from {url} ({why}).")

        agents = (_with_path(url, REPORT_PATH) for url in self._addresses.agents)
        await asyncio.gather(*map(read_metrics, self._pages), *map(read_agent, agents))
        return Readings(engines, gateways, gpus, gaps=gaps)

    async def _consider_own_page(self, url: str) -> None:
        """Beside named pages only a gateway's counts: a balancer would show an engine twice."""
        try:
            is_wanted = not self._pages or GATEWAY_PREFIX in await self._get(url)
        except _Unread:
            is_wanted = False
        if is_wanted and url not in self._pages:
            self._pages.append(url)

    async def _get(self, url: str) -> str:
        is_the_server = urlsplit(url)[:2] == urlsplit(self._addresses.server)[:2]
        headers = bearer(self._key if is_the_server else None)
        try:
            async with self._http.get(url, headers=headers, allow_redirects=False) as reply:
                if reply.status != 200:
                    raise _Unread(f"status {reply.status}")
                return await read_page(reply)
        except (aiohttp.ClientError, OSError) as error:
            raise _Unread(failure_words(error)) from None

    def _gpus_in(self, page: str) -> list[GpuUse]:
        try:
            report = GpuReport.model_validate_json(page)
        except ValidationError:
            raise _Unread("it is not a node agent's report") from None
        wanted = self._addresses.gpu_indexes
        gpus = [
            GpuUse(gpu.memory.used_bytes, gpu.memory.free_bytes, gpu.memory.total_bytes)
            for gpu in report.devices
            if gpu.memory and (not wanted or gpu.index in wanted)
        ]
        if not gpus:
            raise _Unread(report.message or "it has no reading of such a GPU")
        return gpus
