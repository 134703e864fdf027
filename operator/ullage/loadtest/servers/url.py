"""A server that is known only by its URL."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import aiohttp
from pydantic import ValidationError

from ullage.api.gpu_report import REPORT_PATH, GpuReport
from ullage.api.units import MIB
from ullage.loadtest.analysis.server_stats import GATEWAY_PREFIX, ServerSample
from ullage.loadtest.client import bearer, describe_failure
from ullage.loadtest.results import ServerInfo
from ullage.loadtest.servers.sampler import ServerUnderTest
from ullage.process.responses import BadResponse, fetch

_SCRAPE_SECONDS = 3
_MAX_METRICS_MIB = 8
_NO_GPUS = (
    "GPU memory is missing. Name a node agent with --agent-url, or test a deployment by name."
)
_NO_OOMS = "Out-of-memory errors are counted only for a deployment that is tested by name."


@dataclass
class UrlServer:
    url: str
    info: ServerInfo
    metrics_urls: Sequence[str] = ()
    """Of engines and gateways, beside the server's own /metrics."""
    agent_urls: Sequence[str] = ()
    gpu_indexes: Sequence[int] = ()
    key: str | None = field(default=None, repr=False)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[ServerUnderTest]:
        path = self.url.rstrip("/").removesuffix("/completions").removesuffix("/chat")
        self._root = path.removesuffix("/v1")
        self._scraped: set[str] = set()
        async with aiohttp.ClientSession() as self._http:
            notes = [_NO_OOMS] if self.agent_urls else [_NO_GPUS, _NO_OOMS]
            yield ServerUnderTest(self._root, self.info, self._scrape, notes)

    async def _scrape(self) -> ServerSample:
        self._scraped = self._scraped or await self._choose_metrics_urls()
        sample = ServerSample()
        await asyncio.gather(
            *(self._add_metrics(sample, url) for url in self._scraped),
            *(self._add_gpus(sample, _with_path(url, REPORT_PATH)) for url in self.agent_urls),
        )
        return sample

    async def _choose_metrics_urls(self) -> set[str]:
        """Beside named ones, the server's own counts only if it is a gateway.

        Those of a load balancer would show an engine twice.
        """
        named = {_with_path(url, "/metrics") for url in self.metrics_urls}
        own = f"{self._root}/metrics"
        with suppress(BadResponse):
            if not named or GATEWAY_PREFIX in await self._get(own):
                named.add(own)
        return named

    async def _add_metrics(self, sample: ServerSample, url: str) -> None:
        try:
            text = await self._get(url)
            sample.add_metrics(url, text, is_gateway=GATEWAY_PREFIX in text)
        except BadResponse as error:
            sample.warnings.append(
                f"{url} could not be read ({error}). Name the metrics of the engines, and of a "
                "gateway's admin port, with --metrics-url."
            )

    async def _add_gpus(self, sample: ServerSample, url: str) -> None:
        try:
            report, wanted = GpuReport.model_validate_json(await self._get(url)), self.gpu_indexes
            gpus = [gpu for gpu in report.devices if not wanted or gpu.index in wanted]
            if not (memories := [gpu.memory for gpu in gpus if gpu.memory]):
                raise BadResponse(report.message or "it has no reading of such a GPU")
            sample.gpus += memories
        except (BadResponse, ValidationError) as error:
            cause = error if isinstance(error, BadResponse) else "it is not a node agent's report"
            sample.warnings.append(f"GPU memory could not be read from {url} ({cause}).")

    async def _get(self, url: str) -> str:
        is_the_server = urlsplit(url)[:2] == urlsplit(self.url)[:2]
        headers = bearer(self.key if is_the_server else None)
        try:
            status, body = await fetch(
                self._http, url, _SCRAPE_SECONDS, headers=headers, max_bytes=_MAX_METRICS_MIB * MIB
            )
        except (aiohttp.ClientError, OSError) as error:
            raise BadResponse(describe_failure(error)) from None
        if status != 200:
            raise BadResponse(f"status {status}")
        if body is None:
            raise BadResponse(f"it is larger than {_MAX_METRICS_MIB} MiB")
        return body.decode(errors="replace")


def _with_path(url: str, path: str) -> str:
    return url if urlsplit(url).path.strip("/") else url.rstrip("/") + path
