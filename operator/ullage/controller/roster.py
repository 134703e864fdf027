"""The LLMDeployments that kopf has told of, and a check that it still tells of all.

kopf reconnects in silence for ever, so only a second look at the cluster shows a dead watch.
"""

import asyncio
import logging
from collections.abc import Callable

from ullage.api.base import Json
from ullage.controller.observer import Key
from ullage.kube.client import Kube
from ullage.kube.errors import KubeError
from ullage.kube.kinds import LLM_DEPLOYMENT

_log = logging.getLogger(__name__)

# One miss is a race with the watch, and two may be a stall that its timeout ends.
_MISSES_OF_A_DEAD_WATCH = 3

_Version = tuple[str, int]


class Roster:
    def __init__(self, kube: Kube, namespace: str | None, wake: Callable[[Key], None]) -> None:
        self._kube = kube
        self._namespace = namespace
        self._wake = wake
        self._heard: dict[Key, _Version] = {}
        self._misses: dict[Key, int] = {}

    def keys(self) -> set[Key]:
        return self._heard.keys() | self._misses.keys()

    def is_deaf(self) -> bool:
        return any(count >= _MISSES_OF_A_DEAD_WATCH for count in self._misses.values())

    def hear(self, metadata: Json) -> None:
        key = _key(metadata)
        self._heard[key] = _version(metadata)
        self._misses.pop(key, None)
        self._wake(key)

    async def run(self, every_seconds: float) -> None:
        while True:
            await asyncio.sleep(every_seconds)
            try:
                await self.audit()
            except KubeError as error:
                self._misses.clear()
                _log.warning("Listing the LLMDeployments failed: %s", error.message)

    async def audit(self) -> None:
        """What the watch missed is still acted on."""
        known = dict(self._heard)
        pages = self._kube.pages(LLM_DEPLOYMENT, self._namespace, {}, only_metadata=True)
        listed = {
            _key(item["metadata"]): _version(item["metadata"])
            async for page in pages
            for item in page["items"]
        }
        gone = {key for key in known.keys() - listed.keys() if self._heard[key] == known[key]}
        for key in gone:
            del self._heard[key]
        missed = [key for key, version in listed.items() if self._heard.get(key) != version]
        self._misses = {key: self._misses.get(key, 0) + 1 for key in missed}
        for key in (*gone, *missed):
            self._wake(key)


def _key(metadata: Json) -> Key:
    return (metadata["namespace"], metadata["name"])


def _version(metadata: Json) -> _Version:
    return (metadata["uid"], metadata["generation"])
