"""The last minute of load, from the differences between readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ullage.api.demand import GatewayDemand
from ullage.scaling.signals import Capacity, Phase, Signals
from ullage.vllm.metrics import EngineLoad

_KEPT_SECONDS = 60.0
# Readings that are closer together are mostly noise, and those further apart are no rate.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.5, 30.0
# An engine whose counters have stood for this long has gauges that tell nothing of its speed.
_STALE_SECONDS = 10.0


class Work(NamedTuple):
    """What one engine did between two readings. Its gauges are the mean of the two."""

    seconds: float
    busy_share: float
    running: float
    caches: float
    """In caches of a new replica."""
    prompt_tokens: int
    generated_tokens: int


@dataclass(frozen=True)
class Sample:
    """The whole deployment at one moment, and since the sample before."""

    at: float
    reporting: int
    running: int
    waiting: int
    """In the engines and the gateways."""
    caches: float
    """In use, in caches of a new replica."""
    open_requests: int
    seconds: float = 0.0
    served_tokens: float = 0.0
    arrived_tokens: float | None = None
    """Those served, those turned away, and the growth of the queues. None without counters."""
    arrived_requests: int = 0
    unserved_requests: int = 0


@dataclass(frozen=True)
class Recent:
    samples: tuple[Sample, ...] = ()
    engines: Mapping[str, EngineLoad] = field(default_factory=dict)
    gateways: Mapping[str, GatewayDemand] = field(default_factory=dict)
    moved_at: Mapping[str, float] = field(default_factory=dict)
    """When each engine's counters last rose."""

    def last(self, seconds: float) -> Sequence[Sample]:
        """The fewest samples whose intervals cover about that time."""
        since = self.samples[-1].at - seconds + _SHORTEST_SECONDS
        return [sample for sample in self.samples if sample.at > since] or self.samples[-1:]

    @property
    def watched_seconds(self) -> float:
        return self.samples[-1].at - self.samples[0].at


def take_sample(recent: Recent, signals: Signals) -> tuple[Recent, list[Work]]:
    sample, loads = _gauges(signals), signals.loads
    seconds = sample.at - recent.samples[-1].at if recent.samples else -1.0
    if not 0 <= seconds <= _LONGEST_SECONDS:
        return Recent((sample,), loads, signals.gateways), []
    if seconds < _SHORTEST_SECONDS:
        return recent, []

    works: list[Work] = []
    moved_at: dict[str, float] = {}
    for replica in signals.replicas:
        name, scale = replica.name, _caches(replica.capacity, signals.new_capacity)
        if work := _work(recent.engines.get(name), replica.load, seconds, scale):
            moved = work.prompt_tokens or work.generated_tokens or not work.busy_share
            moved_at[name] = sample.at if moved else recent.moved_at.get(name, 0.0)
            if sample.at - moved_at[name] < _STALE_SECONDS:
                works.append(work)
    sample = _with_flows(replace(sample, seconds=seconds), recent, signals, works)
    kept = (each for each in recent.samples if each.at >= sample.at - _KEPT_SECONDS)
    return Recent((*kept, sample), loads, signals.gateways, moved_at), works


def _gauges(signals: Signals) -> Sample:
    loads, gateways = signals.loads.values(), signals.gateways.values()
    running = sum(load.running_requests for load in loads)
    waiting = sum(load.waiting_requests for load in loads)
    waiting += sum(gateway.queued_requests for gateway in gateways)
    return Sample(
        at=signals.now.timestamp(),
        reporting=len(loads),
        running=running,
        waiting=waiting,
        caches=sum(
            replica.load.kv_occupancy * _caches(replica.capacity, signals.new_capacity)
            for replica in signals.replicas
            if replica.load
        ),
        # The gateways' own count misses no request that is on its way to an engine.
        open_requests=sum(gateway.open_requests for gateway in gateways) or running + waiting,
    )


def _caches(own: Capacity, new: Capacity) -> float:
    return own.cache_tokens / new.cache_tokens if own.cache_tokens and new.cache_tokens else 1.0


def _work(
    before: EngineLoad | None, load: EngineLoad | None, seconds: float, caches: float
) -> Work | None:
    if not (before and load):
        return None
    prompt = _rise(before.prompt_tokens_total, load.prompt_tokens_total)
    generated = _rise(before.generated_tokens_total, load.generated_tokens_total)
    if prompt is None or generated is None:
        return None
    return Work(
        seconds,
        busy_share=(bool(before.running_requests) + bool(load.running_requests)) / 2,
        running=(before.running_requests + load.running_requests) / 2,
        caches=caches * (before.kv_occupancy + load.kv_occupancy) / 2,
        prompt_tokens=prompt,
        generated_tokens=generated,
    )


def _rise(before: int | None, after: int | None) -> int | None:
    """A counter that fell belongs to a process that has restarted."""
    return None if before is None or after is None or after < before else after - before


def _with_flows(sample: Sample, recent: Recent, signals: Signals, works: list[Work]) -> Sample:
    served = float(sum(work.prompt_tokens + work.generated_tokens for work in works))
    # A replica that was not heard is taken to be as busy as the others. A new one did nothing.
    silent = signals.count(Phase.SERVING) - sample.reporting
    arrived = served * (1 + max(0, silent) / max(1, len(works)))
    arrived += _engine_queue_growth_tokens(recent, signals)
    requests = unserved = 0
    for name, gateway in signals.gateways.items():
        before = recent.gateways.get(name)
        if before and gateway.offered_requests_total >= before.offered_requests_total:
            requests += gateway.offered_requests_total - before.offered_requests_total
            unserved += max(0, gateway.unserved_requests_total - before.unserved_requests_total)
            arrived += max(0, gateway.unserved_tokens_total - before.unserved_tokens_total)
            arrived += gateway.queued_tokens - before.queued_tokens
    is_known = bool(works) or (not recent.engines and bool(signals.gateways))
    return replace(
        sample,
        served_tokens=served,
        arrived_tokens=arrived if is_known else None,
        arrived_requests=requests,
        unserved_requests=unserved,
    )


def _engine_queue_growth_tokens(recent: Recent, signals: Signals) -> float:
    """An engine does not tell the size of what waits, so it is taken to be like what runs."""
    growth = sum(
        load.waiting_requests - recent.engines[name].waiting_requests
        for name, load in signals.loads.items()
        if name in recent.engines
    )
    running = growth and sum(sample.running for sample in recent.samples)
    if not running:
        return 0.0
    caches = sum(sample.caches for sample in recent.samples)
    return growth * signals.new_capacity.cache_tokens * caches / running
