"""One task for each LLMDeployment, so that a slow or broken one holds up no other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ullage.api.refusal import Refusal
from ullage.controller.observer import Key
from ullage.kube.client import KubeError
from ullage.process.logs import subject

_log = logging.getLogger(__name__)

# A burst of events becomes one reconcile.
_SETTLE_SECONDS = 0.1
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 30.0

Reconcile = Callable[[Key, bool], Awaitable[float | None]]
"""Told whether something changed, or only time has passed."""


class Workers:
    def __init__(self) -> None:
        self._alarms: dict[Key, asyncio.Event] = {}
        self._new_keys: asyncio.Queue[Key] = asyncio.Queue()

    def wake(self, key: Key) -> None:
        if key not in self._alarms:
            self._alarms[key] = asyncio.Event()
            self._new_keys.put_nowait(key)
        self._alarms[key].set()

    def wake_all(self) -> None:
        for alarm in self._alarms.values():
            alarm.set()

    async def run(self, reconcile: Reconcile) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._work(await self._new_keys.get(), reconcile))

    async def _work(self, key: Key, reconcile: Reconcile) -> None:
        subject.set({"namespace": key[0], "llmdeployment": key[1]})
        alarm, retry_seconds = self._alarms[key], _FIRST_RETRY_SECONDS
        while True:
            if woken := alarm.is_set():
                await asyncio.sleep(_SETTLE_SECONDS)
                alarm.clear()
            try:
                wait_seconds = await reconcile(key, woken)
                retry_seconds = _FIRST_RETRY_SECONDS
            except Exception as error:
                if isinstance(error, KubeError | Refusal):
                    _log.warning("Trying again: %s", error, extra={"reason": error.reason})
                else:
                    _log.exception("Trying again: %s", error, extra={"reason": "InternalError"})
                wait_seconds = retry_seconds
                retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)
            if wait_seconds is None and not alarm.is_set():
                del self._alarms[key]
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_seconds):
                    await alarm.wait()
