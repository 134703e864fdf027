"""Other autoscalers. Each also sees the requests that wait in the gateway."""

import math
from collections import deque
from statistics import fmean

from ullage.scaling.signals import Signals
from ullage.simulation.scaled import ProxyTraffic
from ullage.vllm.metrics import EngineLoad

_TOLERANCE = 0.1


class _Window:
    """The values of the last so many seconds. The newest always counts."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._times: deque[float] = deque()
        self.values: deque[float] = deque()

    def add(self, now: float, value: float) -> None:
        while self._times and self._times[0] <= now - self._seconds:
            self._times.popleft()
            self.values.popleft()
        self._times.append(now)
        self.values.append(value)


class _Period:
    def __init__(self, seconds: float, first_at: float) -> None:
        self._seconds = seconds
        self._due_at = first_at

    def is_due(self, now: float) -> bool:
        if now < self._due_at:
            return False
        self._due_at += self._seconds * (1 + (now - self._due_at) // self._seconds)
        return True


class _Stabilizer:
    """Up at once, and down to the highest advice of the window. The first count is an advice."""

    def __init__(self, seconds: float) -> None:
        self._advice = _Window(seconds)

    def apply(self, now: float, current: int, advice: int) -> int:
        if not self._advice.values:
            self._advice.add(now, current)
        self._advice.add(now, advice)
        return max(advice, min(current, int(max(self._advice.values))))


class _Hpa:
    """Kubernetes' loop, on metrics that were scraped a little earlier."""

    def __init__(self, down_seconds: float) -> None:
        self._scrapes, self._syncs = _Period(15, first_at=10), _Period(15, first_at=15)
        self._stabilizer = _Stabilizer(down_seconds)
        self._scraped: tuple[float, ...] = ()

    def __call__(self, current: int, signals: Signals, traffic: ProxyTraffic) -> int:
        if self._scrapes.is_due(traffic.seconds):
            self._scraped = self._needs(_loads(signals), traffic)
        if not self._syncs.is_due(traffic.seconds):
            return current
        advice = max(_tolerantly(need, current) for need in self._scraped)
        wanted = self._stabilizer.apply(traffic.seconds, current, advice)
        return min(wanted, max(current + 4, 2 * current))

    def _needs(self, loads: list[EngineLoad], traffic: ProxyTraffic) -> tuple[float, ...]:
        """Each metric over its target."""
        raise NotImplementedError


class QueueHpa(_Hpa):
    def __init__(self, target: float, down_seconds: float) -> None:
        super().__init__(down_seconds)
        self._target = target

    def _needs(self, loads: list[EngineLoad], traffic: ProxyTraffic) -> tuple[float, ...]:
        return (_waiting_requests(loads, traffic) / self._target,)


class TokenAwareKeda(_Hpa):
    """llm-d's recipe."""

    def __init__(self, kv_target: float, backlog_tokens: float, down_seconds: float) -> None:
        super().__init__(down_seconds)
        self._kv_target = kv_target
        self._backlog_tokens = backlog_tokens

    def _needs(self, loads: list[EngineLoad], traffic: ProxyTraffic) -> tuple[float, ...]:
        caches = sum(load.kv_occupancy for load in loads)
        return traffic.unprefilled_tokens / self._backlog_tokens, caches / self._kv_target


class KubeAi:
    """Its mean is of the samples so far, so that it is not dragged down at the start."""

    def __init__(self, target: float, mean_seconds: float) -> None:
        self._target = target
        self._period = _Period(10, first_at=10)
        self._active = _Window(mean_seconds)
        self._low_since = math.inf

    def __call__(self, current: int, signals: Signals, traffic: ProxyTraffic) -> int:
        now = traffic.seconds
        if not self._period.is_due(now):
            return current
        self._active.add(now, traffic.open_requests)
        wanted = _round_up(fmean(self._active.values) / self._target)
        self._low_since = min(self._low_since, now) if wanted < current else math.inf
        return wanted if wanted > current or now - self._low_since >= 30 else current


class Apa:
    """AIBrix's, on KV usage. A waiting request counts as much as the mean running one holds.

    It multiplies the ready replicas, so that one shortfall does not add replicas again and again.
    """

    def __init__(self, target: float, mean_seconds: float, down_seconds: float) -> None:
        self._target = target
        self._period = _Period(10, first_at=10)
        self._usage = _Window(mean_seconds)
        self._stabilizer = _Stabilizer(down_seconds)

    def __call__(self, current: int, signals: Signals, traffic: ProxyTraffic) -> int:
        now, loads = traffic.seconds, _loads(signals)
        if not (ready := len(loads)):
            return current
        running = max(1, sum(load.running_requests for load in loads))
        usage = sum(load.kv_occupancy for load in loads) / ready
        self._usage.add(now, usage * (1 + _waiting_requests(loads, traffic) / running))
        if not self._period.is_due(now):
            return current
        advice = _tolerantly(ready * fmean(self._usage.values) / self._target, ready)
        return self._stabilizer.apply(now, current, max(ready // 2, min(2 * ready, advice)))


def _loads(signals: Signals) -> list[EngineLoad]:
    return list(signals.loads.values())


def _waiting_requests(loads: list[EngineLoad], traffic: ProxyTraffic) -> int:
    return traffic.queued_requests + sum(load.waiting_requests for load in loads)


def _tolerantly(need: float, replicas: int) -> int:
    return replicas if abs(need - replicas) <= _TOLERANCE * replicas else _round_up(need)


def _round_up(need: float) -> int:
    # Rounded first, so that 2.4 / 0.8 is three and not four.
    return math.ceil(round(need, 6))
