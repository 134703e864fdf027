"""The engine Deployment and its pods, with the moment at which each change was seen."""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlencode

from scenario.llm import Llm
from testbed.client import Manifest
from testbed.tools import tool
from testbed.waiting import WaitTimeout

_LONGEST_EVENT_BYTES = 2**22


@dataclass
class Life:
    created_at: float
    ready_at: float = math.inf
    gone_at: float = math.inf


class Engines:
    def __init__(self) -> None:
        self.counts: list[tuple[float, int]] = []
        """Each new value of the Deployment's spec.replicas."""
        self.lives: dict[str, Life] = {}
        self._changed = asyncio.Event()

    @property
    def count(self) -> int | None:
        return self.counts[-1][1] if self.counts else None

    @property
    def pods(self) -> int:
        return sum(life.gone_at == math.inf for life in self.lives.values())

    def note(self, event: Manifest, now: float) -> None:
        found = event["object"]
        if found["kind"] == "Deployment" and found["spec"]["replicas"] != self.count:
            self.counts.append((now, found["spec"]["replicas"]))
        elif found["kind"] == "Pod":
            life = self.lives.setdefault(found["metadata"]["name"], Life(now))
            conditions = {c["type"]: c["status"] for c in found["status"].get("conditions", [])}
            if conditions.get("Ready") == "True":
                life.ready_at = min(life.ready_at, now)
            if event["type"] == "DELETED" or found["status"]["phase"] in ("Succeeded", "Failed"):
                life.gone_at = min(life.gone_at, now)
        self._changed.set()

    def gpu_seconds(self, start: float, end: float) -> float:
        """A pod holds its GPU from its creation until its container has ended."""
        return sum(
            max(0, min(end, life.gone_at) - max(start, life.created_at))
            for life in self.lives.values()
        )

    async def wait_for(self, what: str, holds: Callable[[], bool], seconds: float = 90) -> None:
        try:
            async with asyncio.timeout(seconds):
                while not holds():
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise WaitTimeout(f"Gave up after {seconds:g} s waiting for {what}.") from None


@asynccontextmanager
async def watching(llm: Llm) -> AsyncIterator[Engines]:
    engines = Engines()
    labels = f"ullage.dev/deployment={llm.name},app.kubernetes.io/component=engine"
    query = urlencode({"watch": "1", "labelSelector": labels})

    async def follow(group: str, kind: str) -> None:
        process = await asyncio.create_subprocess_exec(
            *(tool("kubectl"), "get", "--raw"),
            f"{group}/namespaces/{llm.namespace}/{kind}?{query}",
            stdout=asyncio.subprocess.PIPE,
            env=llm.client.environment,
            limit=_LONGEST_EVENT_BYTES,
        )
        assert process.stdout
        try:
            async for line in process.stdout:
                engines.note(json.loads(line), time.monotonic())
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()

    watches = [
        asyncio.create_task(follow(*kind))
        for kind in (("/apis/apps/v1", "deployments"), ("/api/v1", "pods"))
    ]
    try:
        await engines.wait_for("the engine Deployment", lambda: engines.count is not None)
        yield engines
        if any(watch.done() for watch in watches):
            raise WaitTimeout("A watch ended early, so changes may have been missed.")
    finally:
        for watch in watches:
            watch.cancel()
        await asyncio.gather(*watches, return_exceptions=True)
