"""Keeps the node agents' last reports, for all deployments. A reconcile reads only this copy."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ullage.api.base import Json
from ullage.api.gpu_report import GpuHistory, GpuReport
from ullage.controller.decide.health.reserve import has_changed_for
from ullage.controller.decide.observed import AgentReadings
from ullage.controller.observe.scraper import Scraper
from ullage.gpus.labels import name_of
from ullage.gpus.measured import unsized_offers, with_measurements
from ullage.gpus.offers import MeasuredNode
from ullage.kube.informer import Key
from ullage.kube.pods import Pod

_POLL_SECONDS = 5
_DEBOUNCE_SECONDS = 0.1
# An agent that restarts or misses a poll changes no status.
_GRACE_SECONDS = 30
_READS_AT_ONCE = 64
_NO_AGENT = "no agent runs there; check the chart's agent.nodeSelector and agent.tolerations"


class Agents:
    """Only the agents of engines' nodes, and of nodes whose labels give no size, are asked."""

    def __init__(
        self,
        scraper: Scraper,
        nodes: Callable[[], Sequence[Json]],
        pods_on: Callable[[str], Sequence[Json]],
        on_change: Callable[[Key], None],
        on_new_size: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._scraper = scraper
        self._nodes = nodes
        self._pods_on = pods_on
        self._on_change = on_change
        self._on_new_size = on_new_size
        self._clock = clock
        self._engines: dict[Key, Sequence[Pod]] = {}
        self._reports: dict[str, GpuReport | str] = {}
        self._sizes: dict[str, GpuReport] = {}
        self._due_at: dict[str, float] = {}
        self._failing_since: dict[str, float] = {}
        self._poll_due = asyncio.Event()
        self._slots = asyncio.Semaphore(_READS_AT_ONCE)
        self.polled = asyncio.Event()

    def readings(self, key: Key, engines: Sequence[Pod]) -> AgentReadings:
        """`on_change` hears of `key` when these engines' GPUs change, until it names others."""
        known = {(pod.uid, pod.ready) for pod in self._engines.get(key, ())}
        placed = self._engines[key] = [pod for pod in engines if pod.node_name]
        for pod in placed:
            if (pod.uid, pod.ready) not in known:
                self.read_soon(str(pod.node_name))
        nodes = {str(pod.node_name) for pod in placed}
        reports = {node: self._reports[node] for node in nodes & self._reports.keys()}
        return AgentReadings(reports)

    def sizes(self) -> dict[str, GpuReport]:
        return dict(self._sizes)

    def forget(self, key: Key) -> None:
        self._engines.pop(key, None)

    def read_soon(self, node: str) -> None:
        self._due_at.pop(node, None)
        self._poll_due.set()

    async def histories(self, crashed: Sequence[Pod]) -> dict[str, GpuHistory]:
        """By node. The one read that a reconcile waits for, so a failing agent is not asked."""
        nodes = {str(pod.node_name) for pod in crashed} - self._failing_since.keys()
        agents = {node: agent for node in nodes if (agent := self._agent_on(node))}
        answers = await asyncio.gather(*map(self._scraper.gpu_history, agents.values()))
        read = zip(agents, answers, strict=True)
        return {node: answer for node, answer in read if isinstance(answer, GpuHistory)}

    async def run(self) -> None:
        while True:
            self._poll_due.clear()
            await self.poll()
            self.polled.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._poll_due.wait(), _POLL_SECONDS)
                await asyncio.sleep(_DEBOUNCE_SECONDS)

    async def poll(self) -> None:
        unsized = {name_of(node): node for node in self._nodes() if unsized_offers(node)}
        engines: dict[str, list[tuple[Key, Pod]]] = {name: [] for name in unsized}
        for key, pods in self._engines.items():
            for pod in pods:
                engines.setdefault(str(pod.node_name), []).append((key, pod))
        for by_node in (self._reports, self._sizes, self._due_at, self._failing_since):
            for node in by_node.keys() - engines.keys():
                del by_node[node]
        now = self._clock()
        due = [node for node in engines if self._due_at.get(node, now) <= now]
        self._due_at |= dict.fromkeys(due, now + _POLL_SECONDS)
        await asyncio.gather(*(self._read(node, engines[node], unsized.get(node)) for node in due))

    async def _read(
        self, node: str, engines: Sequence[tuple[Key, Pod]], unsized: Json | None
    ) -> None:
        async with self._slots:
            agent = self._agent_on(node)
            answer = await self._scraper.gpu_report(agent) if agent else _NO_AGENT
        if isinstance(answer, str):
            since = self._failing_since.setdefault(node, self._clock())
            if self._clock() - since < _GRACE_SECONDS:
                return
        else:
            self._failing_since.pop(node, None)
            if unsized:
                self._note_size(unsized, answer)
        before, self._reports[node] = self._reports.get(node), answer
        for key, pod in engines:
            if isinstance(before, GpuReport) and isinstance(answer, GpuReport):
                if has_changed_for(before, answer, pod.uid):
                    self._on_change(key)
            elif before != answer:
                self._on_change(key)

    def _note_size(self, node: Json, report: GpuReport) -> None:
        """A size outlasts its agent and the driver's troubles: the GPU is still the same."""
        name = name_of(node)
        old, new = (
            with_measurements([node], {name: each} if each else {})[0]
            for each in (self._sizes.get(name), report)
        )
        if isinstance(new, MeasuredNode):
            self._sizes[name] = report
            if not (isinstance(old, MeasuredNode) and old.measured == new.measured):
                self._on_new_size()

    def _agent_on(self, node: str) -> Pod | None:
        return next((pod for pod in map(Pod, self._pods_on(node)) if pod.active and pod.ip), None)
