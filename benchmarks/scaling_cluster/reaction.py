"""From a request at zero, and from the start of an overload, to the Deployment's new count."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from scaling_cluster import workloads
from scaling_cluster.client import send_trace
from scaling_cluster.watching import Engines, watching
from scenario.llm import Llm
from testbed.errors import TestbedError
from ullage.simulation.request import Refused, Request

TARGET_SECONDS = 5
AUTOSCALING = {"minReplicas": 0, "idleTimeout": "3s", "scaleDownDelay": "2s"}

_OVERLOADS = (("step", workloads.step), ("burst", workloads.burst))
# Its answer takes 3 s, in which the operator sees the replica lightly loaded.
_WAKING = Request(0, 100, 3 * workloads.TOKENS_PER_SECOND)
_WATCHED_SECONDS = 8


@dataclass(frozen=True)
class Round:
    wake_seconds: float
    overload: str
    rises: Sequence[tuple[float, int]]
    """Seconds into the overload, and the count from then on."""

    @property
    def rise_seconds(self) -> float:
        return next((seconds for seconds, count in self.rises if count > 1), math.inf)


async def measure_reactions(llm: Llm, url: str, rounds: int) -> list[Round]:
    async with watching(llm) as engines:
        return [await _round(engines, llm.name, url, number, rounds) for number in range(rounds)]


async def _round(engines: Engines, model: str, url: str, number: int, rounds: int) -> Round:
    await engines.wait_for("the model to sleep", lambda: not (engines.count or engines.pods))
    # The rounds meet the operator's tick at different points.
    await asyncio.sleep(number / rounds)
    sent_at, known = time.monotonic(), len(engines.counts)
    [answer] = await send_trace(url, model, [_WAKING], sent_at)
    if isinstance(answer, Refused):
        raise TestbedError(f"The request that should wake the model got: {answer.reason}.")
    if [count for _, count in engines.counts[known:]] != [1]:
        raise TestbedError(f"One request led to these counts: {engines.counts[known:]}.")
    wake_seconds = engines.counts[known][0] - sent_at

    name, overload = _OVERLOADS[number % len(_OVERLOADS)]
    started_at = time.monotonic()
    load = asyncio.create_task(send_trace(url, model, overload(number), started_at))
    await asyncio.wait([load], timeout=_WATCHED_SECONDS)
    rises = [(at - started_at, count) for at, count in engines.counts[known + 1 :]]
    load.cancel()
    await asyncio.wait([load])
    return Round(wake_seconds, name, rises)


def print_reactions(rounds: Sequence[Round]) -> bool:
    """Says whether the target was met."""
    print("\nSeconds until the engine Deployment has its new count")
    print(f"  {'round':<7}{'request at zero':<18}{'overload':<10}counts in {_WATCHED_SECONDS} s")
    for number, each in enumerate(rounds, 1):
        rises = ", ".join(f"{count} at {seconds:.1f}" for seconds, count in each.rises)
        print(f"  {number:<7}{each.wake_seconds:<18.1f}{each.overload:<10}{rises or 'no change'}")
    wake = max(each.wake_seconds for each in rounds)
    rise = max(each.rise_seconds for each in rounds)
    is_met = max(wake, rise) <= TARGET_SECONDS
    print(
        f"At worst {wake:.1f} s to wake and {rise:.1f} s to the first rise. "
        f"Target: {TARGET_SECONDS} s, {'met' if is_met else 'missed'}."
    )
    return is_met
