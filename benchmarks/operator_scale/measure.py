"""Fills one cluster, and takes each figure in turn."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from operator_scale import objects
from operator_scale.api import Api
from operator_scale.kubelets import Kubelets
from operator_scale.running import Operator
from testbed.control_plane import ControlPlane
from testbed.errors import TestbedError

_LLMS = "/apis/ullage.dev/v1alpha1"
_PATIENCE_SECONDS = 900
# Longer than the operator's resync and than a watch.
REST_SECONDS = 70
_QUIET_SECONDS = 5
_SCRAPE_SECONDS = 15
_OVERLOADS = 20
_BETWEEN_OVERLOADS_SECONDS = 0.37


@dataclass(frozen=True)
class Rest:
    writes: int
    cpu_share: float
    engine_scrapes_per_second: float


class Bench:
    def __init__(self, api: Api, kubelets: Kubelets, operator: Operator) -> None:
        self._api, self._kubelets, self._operator = api, kubelets, operator
        self._ready: set[str] = set()
        self._doubled_at: dict[str, float] = {}

    async def follow(self) -> None:
        async for llm in self._api.changes(f"{_LLMS}/llmdeployments"):
            name, status = llm["metadata"]["name"], llm.get("status", {})
            conditions = {each["type"]: each["status"] for each in status.get("conditions", [])}
            if conditions.get("Ready") == "True":
                self._ready.add(name)
            # Status is written after the Deployment, so this is not too early.
            if status.get("desiredReplicas") == 2:
                self._doubled_at.setdefault(name, time.monotonic())

    async def scrape(self) -> None:
        """As Prometheus would."""
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            while True:
                await asyncio.sleep(_SCRAPE_SECONDS)
                async with session.get(self._operator.metrics_url) as reply:
                    await reply.read()

    async def converge_seconds(self, count: int) -> float:
        began = time.monotonic()
        path = _LLMS + "/namespaces/{namespace}/llmdeployments"
        await self._api.create_all(path, objects.deployments(count))
        await self._until("all to be Ready", lambda: len(self._ready) == count)
        return time.monotonic() - began

    async def rest(self) -> Rest:
        await self._quiet()
        writes, cpu_seconds = await self._api.writes(), self._operator.cpu_seconds()
        scrapes = self._kubelets.engine_scrapes
        await asyncio.sleep(REST_SECONDS)
        return Rest(
            await self._api.writes() - writes,
            (self._operator.cpu_seconds() - cpu_seconds) / REST_SECONDS,
            (self._kubelets.engine_scrapes - scrapes) / REST_SECONDS,
        )

    async def reaction_seconds(self, first: int = 0) -> list[float]:
        """From when an engine shows a queue until its deployment wants a second replica."""
        began_at = {}
        for name in sorted(n for n in self._ready if n.startswith("scaled"))[first:][:_OVERLOADS]:
            self._kubelets.overloaded.add(name)
            began_at[name] = time.monotonic()
            await asyncio.sleep(_BETWEEN_OVERLOADS_SECONDS)
        await self._until("all to scale", lambda: began_at.keys() <= self._doubled_at.keys())
        await self._quiet()
        return [self._doubled_at[name] - began for name, began in began_at.items()]

    async def reaction_seconds_as_a_node_changes(self) -> list[float]:
        """Every deployment is then looked at anew."""
        cordon = {"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}}
        await self._api.call("PATCH", f"/api/v1/nodes/{objects.node_name(0)}", cordon)
        return await self.reaction_seconds(_OVERLOADS)

    async def growth_mb(self, unrelated_pods: int) -> float:
        await self._quiet()
        before_mb = self._operator.memory_mb()
        pods = objects.unrelated_pods(unrelated_pods)
        await self._api.create_all("/api/v1/namespaces/{namespace}/pods", pods)
        await self._quiet()
        return self._operator.memory_mb() - before_mb

    async def _quiet(self) -> None:
        deadline, writes = time.monotonic() + _PATIENCE_SECONDS, -1
        while writes != (writes := await self._api.writes()):
            if time.monotonic() > deadline:
                raise TestbedError("The writes never came to rest.")
            await asyncio.sleep(_QUIET_SECONDS)

    async def _until(self, what: str, holds: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not holds():
            self._operator.check()
            if time.monotonic() > deadline:
                raise TestbedError(f"Waited {_PATIENCE_SECONDS} s in vain for {what}.")
            await asyncio.sleep(0.05)


@asynccontextmanager
async def prepared(plane: ControlPlane, operator: Operator) -> AsyncIterator[Bench]:
    api = Api(plane)
    kubelets = Kubelets(api)
    bench = Bench(api, kubelets, operator)
    async with api.session, asyncio.TaskGroup() as tasks:
        background = [
            tasks.create_task(job()) for job in (kubelets.run, bench.follow, bench.scrape)
        ]
        try:
            port = await kubelets.open(plane.credentials)
            await api.create_all("/api/v1/nodes", objects.nodes(port))
            spaces = ({"metadata": {"name": name}} for name in objects.NAMESPACES)
            await api.create_all("/api/v1/namespaces", spaces)
            await api.create_all(
                "/api/v1/namespaces/{namespace}/configmaps", objects.model_configs()
            )
            yield bench
        finally:
            for task in background:
                task.cancel()
            await kubelets.runner.cleanup()
