"""One of several operators acts at a time: the one that holds a Lease.

Expiry is judged on this process's own clock, from when it last saw the Lease change, so the
nodes' clocks need not agree.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from math import inf

from ullage.api.base import Json
from ullage.kube.client import Kube
from ullage.kube.errors import KubeError
from ullage.kube.kinds import LEASE

_log = logging.getLogger(__name__)

_ATTEMPTS_A_TERM = 5
# The holder stops well before another may begin.
_ACTING_SHARE = 2 / 3
_RELEASE_SECONDS = 2


class Lease:
    def __init__(
        self,
        kube: Kube,
        namespace: str,
        name: str,
        identity: str,
        term_seconds: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._kube = kube
        self._namespace, self._name = namespace, name
        self._identity = identity
        self._term_seconds = term_seconds
        self._clock = clock
        self._held_until = -inf
        self._seen: Json = {}
        self._seen_at = clock()
        self._unanswered_at = clock()
        self._acquired = asyncio.Event()

    def is_held(self) -> bool:
        """By the clock, so that a process that was frozen knows at once that it has lost."""
        return self._clock() < self._held_until

    def answered_seconds(self) -> float:
        """For how long the API server has been answering."""
        return self._clock() - self._unanswered_at

    async def acquired(self) -> None:
        while not self.is_held():
            self._acquired.clear()
            await self._acquired.wait()

    async def lost(self) -> None:
        while self.is_held():  # noqa: ASYNC110
            await asyncio.sleep(min(self._held_until - self._clock(), self._pause_seconds))

    async def run(self) -> None:
        while True:
            began = self._clock()
            try:
                async with asyncio.timeout(2 * self._pause_seconds):
                    await self.attempt()
            except (KubeError, TimeoutError) as error:
                if isinstance(error, TimeoutError) or error.status == 0 or error.status >= 500:
                    self._unanswered_at = self._clock()
                why = str(error) or "the API server did not answer in time"
                _log.warning("Lease %s/%s: %s", self._namespace, self._name, why)
            # After an attempt that hung, there is just time for another.
            await asyncio.sleep(max(0, began + self._pause_seconds - self._clock()))

    async def attempt(self) -> None:
        """Takes or renews it, unless it is another's."""
        began = self._clock()
        live = await self._kube.get(LEASE, self._namespace, self._name)
        spec = (live or {}).get("spec", {})
        if spec != self._seen:
            self._seen, self._seen_at = spec, self._clock()
        holder = spec.get("holderIdentity")
        if holder != self._identity:
            self._held_until = -inf
            if holder and self._clock() - self._seen_at < spec.get("leaseDurationSeconds", 0):
                return
        try:
            await self._write(live, self._claim(spec))
        except KubeError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
        else:
            self._held_until = began + _ACTING_SHARE * self._term_seconds
            self._acquired.set()

    async def release(self) -> None:
        """So that a successor need not wait for the term to end."""
        self._held_until = -inf
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                live = await self._kube.get(LEASE, self._namespace, self._name)
                if live and live["spec"].get("holderIdentity") == self._identity:
                    await self._write(live, live["spec"] | {"holderIdentity": ""})

    @property
    def _pause_seconds(self) -> float:
        return self._term_seconds / _ATTEMPTS_A_TERM

    def _claim(self, spec: Json) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = spec | {"renewTime": now, "leaseDurationSeconds": self._term_seconds}
        if spec.get("holderIdentity") == self._identity:
            return claim
        changes = spec.get("leaseTransitions", -1) + 1
        return claim | {
            "holderIdentity": self._identity,
            "acquireTime": now,
            "leaseTransitions": changes,
        }

    async def _write(self, live: Json | None, spec: Json) -> None:
        """Either call fails with a conflict when another operator was quicker."""
        if live:
            await self._kube.replace(live | {"spec": spec})
        else:
            metadata = {"namespace": self._namespace, "name": self._name}
            kind = {"apiVersion": LEASE.api_version, "kind": LEASE.name}
            await self._kube.create(kind | {"metadata": metadata, "spec": spec})
