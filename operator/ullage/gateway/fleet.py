"""Keeps the gate told of which replicas may be given work, and of their load."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from time import monotonic

from ullage.gateway.incidents import Incidents
from ullage.gateway.probes import NoAnswer, Probes
from ullage.gateway.replica import Replica
from ullage.gateway.turnstile import Turnstile
from ullage.vllm.metrics import EngineLoad, MetricsUnreadable

_log = logging.getLogger(__name__)
_TICK_SECONDS = 0.05
_DOWN_POLL_SECONDS = 0.25
# A poll takes about a millisecond, and a large fleet must leave the core to the requests.
_MOST_POLLS_A_SECOND = 100
_DESCRIBE_SECONDS = 60.0
# One slow answer is common on a busy engine.
_MISSED_POLLS_TO_CLOSE = 2
_FAILURES_TO_REST = 3
_TOKENIZE_CALLS_AT_ONCE = 16
# The wait for a turn included, since no bound of the queue holds yet.
_COUNT_SECONDS = 15.0


class Fleet:
    def __init__(self, turnstile: Turnstile, probes: Probes, incidents: Incidents) -> None:
        self._incidents = incidents
        self._turnstile = turnstile
        self._gate = turnstile.gate
        self._probes = probes
        self._polling: set[Replica] = set()
        self._tokenize_turns = asyncio.Semaphore(_TOKENIZE_CALLS_AT_ONCE)
        self._wake = asyncio.Event()
        self.replicas: dict[str, Replica] = {}
        self.max_model_len: int | None = None
        self.learnt = asyncio.Event()
        """Set once the first list of replicas is in, and each of them has been asked."""

    def list_replicas(self, urls_by_name: Mapping[str, str]) -> None:
        for replica in self.replicas.values():
            replica.listed = urls_by_name.get(replica.name) == replica.base_url
            if not replica.listed:
                self._close(replica, "it is no longer listed as ready")
        for name, url in urls_by_name.items():
            if name not in self.replicas or not self.replicas[name].listed:
                self.replicas[name] = Replica(name, url)
        self._check_learnt()
        self._wake.set()
        self._turnstile.decide()

    def open_replicas(self, but: Collection[Replica] = ()) -> list[Replica]:
        return [each for each in self.replicas.values() if each.open and each not in but]

    def least_busy(self, but: Collection[Replica] = ()) -> Replica | None:
        choices = self.open_replicas(but) or self.open_replicas()
        return min(choices, key=lambda replica: len(replica.requests), default=None)

    def problem(self) -> str | None:
        blind = [each for each in self.replicas.values() if each.listed and each.problem]
        if not blind:
            return None
        others = f" and {len(blind) - 1} more" if len(blind) > 1 else ""
        return (
            f"Replica {blind[0].name}{others} is served without knowing its load: "
            f"{blind[0].problem}. Run vLLM without --disable-log-stats."
        )

    async def count(self, path: str, body: bytes) -> bytes | None:
        """Some replica's answer on a route that counts tokens, or None."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_COUNT_SECONDS), self._tokenize_turns:
                return await self._count_on_any(path, body)
        return None

    async def _count_on_any(self, path: str, body: bytes) -> bytes | None:
        tried: list[Replica] = []
        while len(tried) < 2 and (replica := self.least_busy(tried)) and replica not in tried:
            tried.append(replica)
            with suppress(NoAnswer):
                return await self._probes.count(replica, path, body)
        return None

    def unreachable(self, replica: Replica) -> None:
        if replica.up and (replica.listed or replica.requests):
            self._incidents.note_failure(replica, monotonic())
        replica.up = False
        self._close(replica, "it does not answer")

    def stalled(self, replica: Replica) -> None:
        replica.failures_in_a_row += 1
        replica.stalled_at = monotonic()
        self._rest(replica)

    def failed(self, replica: Replica) -> None:
        """It may be the requests' own fault, so on this alone most replicas stay open."""
        replica.failures_in_a_row += 1
        up = sum(each.listed and each.up for each in self.replicas.values())
        others = len(self.open_replicas(but=[replica]))
        if replica.failures_in_a_row >= _FAILURES_TO_REST and others > up / 2:
            self._rest(replica)

    def served(self, replica: Replica, sent_at: float, after: Collection[Replica]) -> None:
        """A request that works here clears itself, and so blames those that failed it."""
        replica.failures_in_a_row = 0
        replica.worked_at = max(replica.worked_at, sent_at)
        for other in after:
            if other is not replica:
                self._rest(other)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as polls:
            while True:
                self._wake.clear()
                for replica in self._due(monotonic()):
                    self._polling.add(replica)
                    polls.create_task(self._poll(replica))
                timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._wake.set)
                await self._wake.wait()
                timer.cancel()

    def _due(self, now: float) -> list[Replica]:
        """A replica that has left is still read, since its counters vouch for its requests."""
        self.replicas = {
            name: each for name, each in self.replicas.items() if each.listed or each.requests
        }
        pace_seconds = max(self._gate.poll_seconds(), len(self.replicas) / _MOST_POLLS_A_SECOND)
        return [
            replica
            for replica in self.replicas.values()
            if replica not in self._polling
            and now - replica.asked_at >= (pace_seconds if replica.open else _DOWN_POLL_SECONDS)
        ]

    async def _poll(self, replica: Replica) -> None:
        asked_at = replica.asked_at = monotonic()
        try:
            replica.record(await self._read_load(replica), monotonic())
        except NoAnswer as error:
            replica.missed_polls += 1
            if replica.missed_polls == 1 and not replica.up:
                _log.warning("Replica %s does not answer", replica.name)
            if error.refused or replica.missed_polls >= _MISSED_POLLS_TO_CLOSE:
                self.unreachable(replica)
        else:
            replica.missed_polls = 0
            if not replica.up:
                replica.come_up(asked_at)
            if replica.listed and asked_at - replica.described_at > _DESCRIBE_SECONDS:
                await self._describe(replica)
            self._offer(replica, asked_at)
        self._polling.discard(replica)
        self._turnstile.decide()
        self._check_learnt()

    async def _read_load(self, replica: Replica) -> EngineLoad | None:
        try:
            load = await self._probes.load(replica)
        except MetricsUnreadable as error:
            if replica.problem != str(error):
                _log.warning(
                    "Replica %s is served without knowing its load: %s", replica.name, error
                )
            replica.problem = str(error)
            return None
        replica.problem = None
        return load

    async def _describe(self, replica: Replica) -> None:
        replica.described_at = monotonic()
        replica.max_model_len = await self._probes.max_model_len(replica) or replica.max_model_len

    def _offer(self, replica: Replica, asked_at: float) -> None:
        now = monotonic()
        if not (replica.listed and replica.up):
            return
        if replica.resting(now) and self.open_replicas(but=[replica]):
            return
        load = replica.load or EngineLoad(len(replica.requests), 0, 0.0)
        self._gate.report(replica.name, load, asked_at, now, replica.max_model_len)
        if not replica.open:
            _log.info("Replica %s is open", replica.name)
        replica.open = True
        self._update_max_model_len()

    def _rest(self, replica: Replica) -> None:
        # Never the last one: its own errors tell a client more than a refusal does.
        if replica.open and self.open_replicas(but=[replica]):
            replica.rest(monotonic())
            self._close(replica, "requests fail on it")

    def _close(self, replica: Replica, why: str) -> None:
        if replica.open:
            _log.info("Replica %s gets no new work: %s", replica.name, why)
            replica.open = False
            self._gate.close(replica.name)
            self._update_max_model_len()

    def _update_max_model_len(self) -> None:
        """Unknown unless all tell theirs, so that no prompt is refused which one could take."""
        lengths = [each.max_model_len for each in self.replicas.values() if each.listed and each.up]
        self.max_model_len = max(filter(None, lengths)) if lengths and all(lengths) else None

    def _check_learnt(self) -> None:
        if not self.learnt.is_set() and all(
            each.open or each.missed_polls or not each.listed for each in self.replicas.values()
        ):
            self.learnt.set()
