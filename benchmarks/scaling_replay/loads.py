"""The requests to replay. Their size is set without reference to any gateway or autoscaler."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gateway_replay.deployments import HEAVY, LONG_TIGHT, REPLICAS, TIGHT, Deployment
from gateway_replay.measure import capacity_per_second
from gateway_replay.workloads import START_SECONDS, busiest_per_second, ten_users
from ullage.api.refusal import Refusal
from ullage.simulation.request import Request

MIN_REPLICAS, MAX_REPLICAS = 1, 24

_TRACE_PEAK_REPLICAS = 6
_FEWEST_REQUESTS = 100
_SAMPLE_REQUESTS = 1500
_COPY_JITTER_SECONDS = 1.0
_OPENING_SECONDS, _OPENING_UTILIZATION = 300, 0.7
_VARYING_WINDOW_SECONDS, _VARYING_RATIO = 300, 1.5


@dataclass(frozen=True)
class Shape:
    minutes: float
    replicas_at: Callable[[float], float]
    """The saturated replicas that the load is worth at a minute."""


SHAPES = {
    "step": Shape(45, lambda minute: 10 if 15 <= minute < 30 else 2),
    "spike": Shape(40, lambda minute: 12 if 15 <= minute < 20 else 3),
    "wave": Shape(60, lambda minute: 6.75 - 5.25 * math.cos(2 * math.pi * minute / 60)),
}


@dataclass(frozen=True)
class Load:
    name: str
    deployment: Deployment
    requests: Sequence[Request]
    replica_per_second: float
    """The requests that one saturated replica gets through."""

    @property
    def seconds(self) -> float:
        return self.requests[-1].arrival_seconds

    @property
    def mean_replicas(self) -> float:
        return len(self.requests) / self.seconds / self.replica_per_second

    def peak_replicas(self, window_seconds: float = 60) -> float:
        return busiest_per_second(self.requests, window_seconds) / self.replica_per_second

    @property
    def is_varying(self) -> bool:
        return self.peak_replicas(_VARYING_WINDOW_SECONDS) >= _VARYING_RATIO * self.mean_replicas

    @property
    def initial_replicas(self) -> int:
        seconds = min(_OPENING_SECONDS, self.seconds)
        per_second = sum(each.arrival_seconds <= seconds for each in self.requests) / seconds
        replicas = math.ceil(per_second / self.replica_per_second / _OPENING_UTILIZATION)
        return min(replicas, MAX_REPLICAS)


def shaped_load(name: str, seed: int, minutes: float = math.inf) -> Load:
    """The ten users' requests, at Poisson times whose rate follows the shape."""
    shape = SHAPES[name]
    per_second = _replica_per_second(TIGHT, ten_users(_SAMPLE_REQUESTS, seed=0))
    peak = max(map(shape.replicas_at, range(math.ceil(shape.minutes))))
    seconds = 60 * min(shape.minutes, minutes)
    draws = random.Random(f"{name} {seed}")
    requests = []
    # Drawn at the peak rate, and kept in proportion to the rate of their moment.
    for request in ten_users(math.ceil(1.2 * seconds * peak * per_second) + 50, seed):
        at = request.arrival_seconds / (peak * per_second)
        if at < seconds and draws.random() * peak < shape.replicas_at(at / 60):
            requests.append(replace(request, arrival_seconds=START_SECONDS + at))
    return Load(name, TIGHT, requests, per_second)


def traced_load(name: str, trace: Sequence[Request], seed: int, minutes: float = math.inf) -> Load:
    """Thinned or multiplied to a set busiest minute. Time is not stretched."""
    longest_tokens = max(each.prompt_tokens + each.output_tokens for each in trace)
    deployment = HEAVY if longest_tokens <= HEAVY.context_tokens else LONG_TIGHT
    trace = [
        request
        for request in trace
        if request.arrival_seconds <= 60 * minutes
        and request.prompt_tokens < deployment.context_tokens
    ]
    if len(trace) < _FEWEST_REQUESTS or trace[-1].arrival_seconds - trace[0].arrival_seconds < 60:
        raise Refusal(
            "InvalidTrace",
            f"{name} is too short to scale on. It needs {_FEWEST_REQUESTS} requests of under "
            f"{deployment.context_tokens:,} tokens, over a minute or more.",
        )
    sample = resampled(trace, _SAMPLE_REQUESTS / len(trace), seed=0)
    per_second = _replica_per_second(deployment, sample if len(sample) > 1 else trace)
    factor = _TRACE_PEAK_REPLICAS * per_second / busiest_per_second(trace)
    return Load(name, deployment, resampled(trace, factor, seed), per_second)


def resampled(trace: Sequence[Request], factor: float, seed: int) -> list[Request]:
    """`factor` times as many. A conversation is kept or left whole, and its copies are others."""
    draws = random.Random(f"resampled {seed}")
    copies_by_conversation: dict[tuple[int, ...], int] = {}
    requests = []
    for request in trace:
        copies = int(factor + draws.random())
        # The first block is often a system prompt that all share.
        if len(request.prefix) > 1:
            copies = copies_by_conversation.setdefault(request.prefix[:2], copies)
        for copy in range(copies):
            jitter_seconds = draws.uniform(0, _COPY_JITTER_SECONDS) if copy else 0
            own_blocks = (hash((copy, block)) for block in request.prefix[1:])
            made = replace(
                request,
                arrival_seconds=START_SECONDS + request.arrival_seconds + jitter_seconds,
                prefix=(*request.prefix[:1], *own_blocks),
            )
            requests.append(made)
    return sorted(requests, key=lambda request: request.arrival_seconds)


def _replica_per_second(deployment: Deployment, requests: Sequence[Request]) -> float:
    return capacity_per_second(deployment.engine, requests) / REPLICAS
