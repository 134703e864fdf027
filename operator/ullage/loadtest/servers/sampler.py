"""The server under test, whether that is a URL or a deployment, and the samples of its metrics."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from ullage.loadtest.analysis.server_stats import ServerSample
from ullage.loadtest.results import ServerInfo

_NO_ENGINE_METRICS = (
    "No engine's metrics were read, so KV occupancy is the gateway's booking and preemptions are "
    "missing. For a URL, name each engine's metrics with --metrics-url."
)


@dataclass(frozen=True)
class ServerUnderTest:
    root_url: str
    """Without /v1."""
    info: ServerInfo
    scrape: Callable[[], Awaitable[ServerSample]]
    """Never raises, and takes a few seconds at most."""
    notes: Sequence[str] = ()
    open_files_per_user: int = 1


class MetricsSampler:
    """Reads the server's metrics in the background."""

    def __init__(self, server: ServerUnderTest) -> None:
        self._server = server
        self.samples: list[ServerSample] = []
        self.warnings: dict[str, None] = {}
        """Each once, in order."""
        self.cache_tokens: int | None = None
        self.ooms: Counter[str] | None = None
        """The last count that could be read."""

    async def scrape(self) -> None:
        sample = replace(await self._server.scrape(), at=time.perf_counter())
        self.samples.append(sample)
        self.warnings |= dict.fromkeys(sample.warnings)
        if sample.kv_occupancies and not sample.engines:
            self.warnings[_NO_ENGINE_METRICS] = None
        self.cache_tokens = min(sample.cache_sizes, default=None) or self.cache_tokens
        self.ooms = self.ooms if sample.ooms is None else sample.ooms

    async def poll(self, pause_seconds: float) -> None:
        while True:
            await asyncio.sleep(pause_seconds)
            await self.scrape()

    def take(self) -> list[ServerSample]:
        """The last sample stays, as the start of the next step's counters."""
        taken, self.samples = self.samples, [replace(self.samples[-1], ooms=self.ooms)]
        return taken
