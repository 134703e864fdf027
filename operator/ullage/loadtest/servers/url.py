"""A server that is known only by its URL."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
from pydantic import ValidationError

from ullage.api.gpu_report import REPORT_PATH, GpuReport
from ullage.api.units import MIB
from ullage.loadtest.analysis.server_stats import GATEWAY_PREFIX, ServerSample
from ullage.loadtest.client import bearer, describe_failure
from ullage.loadtest.results import ServerInfo
from ullage.loadtest.servers.base import ServerUnderTest
from ullage.process.responses import BadResponse, fetch

_SCRAPE_SECONDS = 3
_MAX_METRICS_MIB = 8
_NO_GPUS = (
    "GPU memory is missing. Name a node agent with --agent-url, or test a deployment by name."
)
_NO_OOMS = "Out-of-memory errors are counted only for a deployment that is tested by name."


@dataclass(frozen=True)
class ServerUrls:
    server: str
    metrics: Sequence[str] = ()
    """Of engines and gateways, beside the server's own /metrics."""
    agents: Sequence[str] = ()
    gpu_indexes: Sequence[int] = ()

    @property
    def root(self) -> str:
        path = self.server.rstrip("/").removesuffix("/completions").removesuffix("/chat")
        return path.removesuffix("/v1")


@asynccontextmanager
async def open_url(
    urls: ServerUrls, info: ServerInfo, key: str | None
) -> AsyncIterator[ServerUnderTest]:
    async with aiohttp.ClientSession() as http:
        notes = [_NO_OOMS] if urls.agents else [_NO_GPUS, _NO_OOMS]
        yield ServerUnderTest(urls.root, info, _UrlScraper(http, urls, key).scrape, notes)


def _with_path(url: str, path: str) -> str:
    return url if urlsplit(url).path.strip("/") else url.rstrip("/") + path


class _UrlScraper:
    def __init__(self, http: aiohttp.ClientSession, urls: ServerUrls, key: str | None) -> None:
        self._http, self._urls, self._key = http, urls, key
        self._metrics_urls: set[str] = set()

    async def scrape(self) -> ServerSample:
        self._metrics_urls = self._metrics_urls or await self._choose_metrics_urls()
        sample = ServerSample()
        await asyncio.gather(
            *(self._add_metrics(sample, url) for url in self._metrics_urls),
            *(self._add_gpus(sample, _with_path(url, REPORT_PATH)) for url in self._urls.agents),
        )
        return sample

    async def _choose_metrics_urls(self) -> set[str]:
        """Beside named ones, the server's own counts only if it is a gateway.

        Those of a load balancer would show an engine twice.
        """
        named = {_with_path(url, "/metrics") for url in self._urls.metrics}
        own = f"{self._urls.root}/metrics"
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
            report, wanted = (
                GpuReport.model_validate_json(await self._get(url)),
                self._urls.gpu_indexes,
            )
            gpus = [gpu for gpu in report.devices if not wanted or gpu.index in wanted]
            if not (memories := [gpu.memory for gpu in gpus if gpu.memory]):
                raise BadResponse(report.message or "it has no reading of such a GPU")
            sample.gpus += memories
        except (BadResponse, ValidationError) as error:
            cause = error if isinstance(error, BadResponse) else "it is not a node agent's report"
            sample.warnings.append(f"GPU memory could not be read from {url} ({cause}).")

    async def _get(self, url: str) -> str:
        is_the_server = urlsplit(url)[:2] == urlsplit(self._urls.server)[:2]
        headers = bearer(self._key if is_the_server else None)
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
