"""The replica count, from queue depth and KV occupancy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from ullage.api.scaling import AutoscalingSpec, Lull, ScalingDecision, ScalingStatus
from ullage.api.units import counted, parse_duration_seconds
from ullage.vllm.metrics import EngineLoad

# A scale-down that is later than this was not watched, as when the operator was away.
_LONGEST_GAP = timedelta(minutes=1)

Signal = Literal["QueueDepth", "KVOccupancy", "LowDemand", "Bounds"]


@dataclass(frozen=True)
class Demand:
    loads: Sequence[EngineLoad]
    silent_replicas: int
    """Replicas that may hold work but whose metrics could not be read."""
    max_num_seqs: int

    @property
    def running_requests(self) -> int:
        return sum(load.running_requests for load in self.loads)

    @property
    def waiting_requests(self) -> int:
        return sum(load.waiting_requests for load in self.loads)

    @property
    def caches_in_use(self) -> float:
        return sum(load.kv_occupancy for load in self.loads)

    @property
    def kv_occupancy(self) -> float:
        return self.caches_in_use / len(self.loads) if self.loads else 0.0


@dataclass(frozen=True)
class Scaling:
    replicas: int
    status: ScalingStatus
    capped: bool
    """Whether the load needs more than maxReplicas."""


def decide_replicas(
    spec: AutoscalingSpec, current: int, demand: Demand, before: ScalingStatus, now: datetime
) -> Scaling:
    """The need is an absolute count, not a ratio to the ready pods.

    `current` includes the pods that are still loading, so one shortfall adds replicas once.
    """
    needed, signal, cause = _need(spec, demand)
    capped = needed > spec.max_replicas
    needed = _within_bounds(spec, needed)

    def hold(lull: Lull | None) -> Scaling:
        return Scaling(current, before.model_copy(update={"lull": lull}), capped)

    def move(replicas: int, signal: Signal, cause: str) -> Scaling:
        decision = ScalingDecision(
            time=now,
            from_replicas=current,
            to_replicas=replicas,
            signal=signal,
            message=f"Scaled from {current} to {counted(replicas, 'replica')}: {cause}.",
            reporting_replicas=len(demand.loads),
            running_requests=demand.running_requests,
            waiting_requests=demand.waiting_requests,
            kv_occupancy=round(demand.kv_occupancy, 3),
        )
        return Scaling(replicas, ScalingStatus(last_decision=decision), capped)

    if needed > max(current, spec.min_replicas):
        return move(needed, signal, cause)
    if (bounded := _within_bounds(spec, current)) != current:
        return move(bounded, "Bounds", f"the bounds are {spec.min_replicas} to {spec.max_replicas}")
    if needed == current or demand.silent_replicas or not demand.loads:
        return hold(None)

    lull = before.lull or Lull(since=now, needed_replicas=needed)
    lull = Lull(since=lull.since, needed_replicas=max(lull.needed_replicas, needed))
    overdue = now - lull.since - timedelta(seconds=parse_duration_seconds(spec.scale_down_delay))
    if lull.needed_replicas >= current or overdue > _LONGEST_GAP:
        return hold(Lull(since=now, needed_replicas=needed))
    if overdue < timedelta(0):
        return hold(lull)
    return move(
        lull.needed_replicas,
        "LowDemand",
        f"no more were needed for {spec.scale_down_delay}; KV occupancy is "
        f"{demand.kv_occupancy:.0%} and queue depth is {demand.waiting_requests}",
    )


def _need(spec: AutoscalingSpec, demand: Demand) -> tuple[int, Signal, str]:
    reporting = counted(len(demand.loads), "replica")
    # Rounded first, so that 2.4 / 0.8 needs three replicas and not four.
    by_cache = math.ceil(round(demand.caches_in_use / spec.target_kv_occupancy, 6))
    by_queue = _replicas_for_requests(spec, demand)
    if by_queue >= by_cache:
        cause = (
            f"queue depth is {demand.waiting_requests} on {reporting} (target "
            f"{spec.target_queue_depth} each), with {demand.running_requests} running"
        )
        return by_queue, "QueueDepth", cause
    cause = (
        f"KV occupancy is {demand.kv_occupancy:.0%} on {reporting} "
        f"(target {spec.target_kv_occupancy:.0%})"
    )
    return by_cache, "KVOccupancy", cause


def _replicas_for_requests(spec: AutoscalingSpec, demand: Demand) -> int:
    """Running requests count too: a queue reads zero as soon as capacity suffices."""
    requests = demand.running_requests + demand.waiting_requests
    if demand.waiting_requests <= spec.target_queue_depth * len(demand.loads):
        needed = math.ceil(requests / (demand.max_num_seqs + spec.target_queue_depth))
        return min(needed, len(demand.loads))
    # A queue that neither cache nor slots explain waits for prefill, and may be one burst.
    seats = max(_seats(load, demand.max_num_seqs) for load in demand.loads if load.waiting_requests)
    return max(len(demand.loads) + 1, math.ceil(requests / (seats + spec.target_queue_depth)))


def _seats(load: EngineLoad, max_num_seqs: int) -> int:
    """How many requests like its running ones a replica can hold."""
    if not (load.running_requests and load.kv_occupancy):
        return max_num_seqs
    return int(min(max_num_seqs, load.running_requests / load.kv_occupancy))


def _within_bounds(spec: AutoscalingSpec, replicas: int) -> int:
    return max(spec.min_replicas, min(spec.max_replicas, replicas))
