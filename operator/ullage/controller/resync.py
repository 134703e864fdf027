"""The LLMDeployments that kopf has told of, and a check that it still tells of all.

kopf reconnects in silence for ever, so only a fresh list shows a dead watch.
"""

import asyncio
import logging
from collections.abc import Callable

from ullage.api.base import Json
from ullage.kube.client import Kube
from ullage.kube.errors import KubeError
from ullage.kube.informer import Key
from ullage.kube.kinds import LLM_DEPLOYMENT

_log = logging.getLogger(__name__)

# One miss is a race with the watch, and two may be a stall that its timeout ends.
_MISSES_OF_A_DEAD_WATCH = 3

_Version = tuple[str, int]


class Resync:
    """Compares what kopf's watch has delivered with a periodic list."""

    def __init__(self, kube: Kube, namespace: str | None, enqueue: Callable[[Key], None]) -> None:
        self._kube = kube
        self._namespace = namespace
        self._enqueue = enqueue
        self._watched: dict[Key, _Version] = {}
        self._misses: dict[Key, int] = {}

    def keys(self) -> set[Key]:
        return self._watched.keys() | self._misses.keys()

    def is_watch_dead(self) -> bool:
        return any(count >= _MISSES_OF_A_DEAD_WATCH for count in self._misses.values())

    def on_event(self, metadata: Json) -> None:
        key = _key(metadata)
        self._watched[key] = _version(metadata)
        self._misses.pop(key, None)
        self._enqueue(key)

    async def run(self, every_seconds: float) -> None:
        while True:
            await asyncio.sleep(every_seconds)
            try:
                await self.resync()
            except KubeError as error:
                self._misses.clear()
                _log.warning("Listing the LLMDeployments failed: %s", error.message)

    async def resync(self) -> None:
        """What the watch missed is still acted on."""
        known = dict(self._watched)
        pages = self._kube.pages(LLM_DEPLOYMENT, self._namespace, {}, only_metadata=True)
        listed = {
            _key(item["metadata"]): _version(item["metadata"])
            async for page in pages
            for item in page["items"]
        }
        gone = {key for key in known.keys() - listed.keys() if self._watched[key] == known[key]}
        for key in gone:
            del self._watched[key]
        missed = [key for key, version in listed.items() if self._watched.get(key) != version]
        self._misses = {key: self._misses.get(key, 0) + 1 for key in missed}
        for key in (*gone, *missed):
            self._enqueue(key)


def _key(metadata: Json) -> Key:
    return (metadata["namespace"], metadata["name"])


def _version(metadata: Json) -> _Version:
    return (metadata["uid"], metadata["generation"])
