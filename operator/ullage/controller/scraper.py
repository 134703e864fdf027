"""Reads the engines' load straight from their pods."""

import asyncio
from collections.abc import Sequence

import aiohttp
from yarl import URL

from ullage.controller.pods import Pod
from ullage.manifests.engine_pod import PORT
from ullage.vllm.metrics import EngineLoad, MetricsUnreadable, parse_load

_TIMEOUT_SECONDS = 3
_LARGEST_PAGE_BYTES = 4 * 1024 * 1024


class Scraper:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
        )

    async def close(self) -> None:
        await self._session.close()

    async def scrape(self, pods: Sequence[Pod]) -> tuple[dict[str, EngineLoad], dict[str, str]]:
        """The load of each pod that answered, and the error of each that did not."""
        results = await asyncio.gather(*map(self._scrape_one, pods))
        named = [(pod.name, result) for pod, result in zip(pods, results, strict=True)]
        return (
            {name: result for name, result in named if isinstance(result, EngineLoad)},
            {name: result for name, result in named if isinstance(result, str)},
        )

    async def _scrape_one(self, pod: Pod) -> EngineLoad | str:
        if pod.ip is None:
            return "it has no address"
        url = URL.build(scheme="http", host=pod.ip, port=PORT, path="/metrics")
        try:
            # The pod runs the user's image, so it may neither redirect the operator nor fill it.
            async with self._session.get(url, allow_redirects=False) as reply:
                if reply.status != 200:
                    return f"/metrics answered {reply.status}"
                page = bytearray()
                async for chunk in reply.content.iter_any():
                    page += chunk
                    if len(page) > _LARGEST_PAGE_BYTES:
                        return "its metrics are larger than 4 MiB"
            return parse_load(page.decode(errors="replace"))
        except TimeoutError:
            return f"/metrics did not answer in {_TIMEOUT_SECONDS} s"
        except aiohttp.ClientError:
            return "the connection failed"
        except MetricsUnreadable as error:
            return str(error)
