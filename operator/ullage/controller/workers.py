"""One task for each LLMDeployment, so that a slow or broken one holds up no other."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from enum import Enum, auto

from ullage.api.refusal import Refusal
from ullage.controller.observer import Key
from ullage.kube.errors import KubeError
from ullage.process.logs import subject

_log = logging.getLogger(__name__)

# A burst of events becomes one reconcile.
_SETTLE_SECONDS = 0.1
# Waking a thousand at once would hold up the autoscaler for seconds.
_SWEEP_STEP_SECONDS = 0.04
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 30.0
# An error whose words vary is written to status each time, which wakes its own reconcile.
_UNWAKEABLE_SHARE_OF_RETRY = 0.1


class Cause(Enum):
    ITSELF = auto()
    """The LLMDeployment or one of its objects changed."""
    NODES = auto()
    TIME = auto()


Reconcile = Callable[[Key, Cause], Awaitable[float | None]]


class Workers:
    def __init__(self) -> None:
        self._alarms: dict[Key, asyncio.Event] = {}
        self._changed: set[Key] = set()
        self._new_keys: asyncio.Queue[Key] | None = None
        self._sweep_due = asyncio.Event()

    def wake(self, key: Key) -> None:
        """Does nothing unless the workers run."""
        if self._new_keys is None:
            return
        if key not in self._alarms:
            self._alarms[key] = asyncio.Event()
            self._new_keys.put_nowait(key)
        self._changed.add(key)
        self._alarms[key].set()

    def wake_all(self) -> None:
        self._sweep_due.set()

    async def run(self, reconcile: Reconcile, keys: Callable[[], Iterable[Key]]) -> None:
        """Begins with these, and with those of its last run, which may since have been deleted."""
        earlier, self._alarms = self._alarms, {}
        self._new_keys = asyncio.Queue()
        for key in (*keys(), *earlier):
            self.wake(key)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._sweep())
                while True:
                    tasks.create_task(self._work(await self._new_keys.get(), reconcile))
        finally:
            self._new_keys = None

    async def _sweep(self) -> None:
        while True:
            await self._sweep_due.wait()
            self._sweep_due.clear()
            for alarm in list(self._alarms.values()):
                alarm.set()
                await asyncio.sleep(_SWEEP_STEP_SECONDS)

    async def _work(self, key: Key, reconcile: Reconcile) -> None:
        subject.set({"namespace": key[0], "llmdeployment": key[1]})
        alarm, retry_seconds = self._alarms[key], _FIRST_RETRY_SECONDS
        while True:
            try:
                wait_seconds = await reconcile(key, await self._cause(key))
                retry_seconds = _FIRST_RETRY_SECONDS
            except Exception as error:
                _log_failure(error)
                told_seconds = error.retry_after_seconds if isinstance(error, KubeError) else 0
                await asyncio.sleep(told_seconds + _UNWAKEABLE_SHARE_OF_RETRY * retry_seconds)
                wait_seconds = (1 - _UNWAKEABLE_SHARE_OF_RETRY) * retry_seconds
                retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)
            if wait_seconds is None and not alarm.is_set():
                del self._alarms[key]
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_seconds):
                    await alarm.wait()

    async def _cause(self, key: Key) -> Cause:
        if not self._alarms[key].is_set():
            return Cause.TIME
        await asyncio.sleep(_SETTLE_SECONDS)
        self._alarms[key].clear()
        cause = Cause.ITSELF if key in self._changed else Cause.NODES
        self._changed.discard(key)
        return cause


def _log_failure(error: Exception) -> None:
    if isinstance(error, KubeError | Refusal):
        _log.warning("Trying again: %s", error, extra={"reason": error.reason})
    else:
        _log.error("Trying again: %s", error, exc_info=error, extra={"reason": "InternalError"})
