"""The deployment under test, and the requests that it gets."""

import random
from collections.abc import Sequence

from scenario.llm import merged
from testbed.client import Manifest
from ullage.simulation.request import Request

TOKENS_PER_SECOND = 25
PREFILL_TOKENS_PER_SECOND = 5000
GPUS = 8
# A replica seats about 12 requests for about 8 s each.
REPLICA_REQUESTS_PER_SECOND = 1.5

_PROMPT_TOKENS = (400, 1200)
_OUTPUT_TOKENS = (75, 225)
_OVERLOAD_SECONDS = 12
_BURST_REQUESTS = 40

Phase = tuple[float, float]
"""Seconds, and the replicas' worth of requests that arrive in them."""
RISE_AND_FALL: Sequence[Phase] = ((20, 0.4), (25, 1.6), (45, 3), (70, 0.4))


def deployment(base: Manifest, name: str, loading_seconds: int, **autoscaling: object) -> Manifest:
    """A small cache, so that a light load fills a replica and the host keeps up."""
    settings = {
        "KV_BYTES_PER_TOKEN": "128Ki",
        "TOKENS_PER_SECOND": TOKENS_PER_SECOND,
        "PREFILL_TOKENS_PER_SECOND": PREFILL_TOKENS_PER_SECOND,
        "STARTUP_SECONDS": loading_seconds,
        "ANSWER_TOKENS": 1,
    }
    env = [{"name": f"SIMULATED_{key}", "value": str(value)} for key, value in settings.items()]
    spec = {
        "model": {"id": "standin/sharded-8b"},
        "context": {"maxTokens": 4096, "typicalTokens": 1024},
        "autoscaling": {"maxReplicas": 6, **autoscaling},
        # Shorter than a start-up, so that there are refusals to compare.
        "gateway": {"queue": {"maxWait": "10s"}},
        "engine": {"env": env, "overrides": {"kvCacheMemory": "1.3Gi"}},
    }
    return merged(base, {"metadata": {"name": name}, "spec": spec})


def arrivals(phases: Sequence[Phase], seed: int) -> list[Request]:
    draws = random.Random(seed)
    times, start = [], 0.0
    for seconds, replicas in phases:
        count = round(seconds * replicas * REPLICA_REQUESTS_PER_SECOND)
        times += [start + draws.uniform(0, seconds) for _ in range(count)]
        start += seconds
    times.sort()
    return [_request(time - times[0], draws) for time in times]


def step(seed: int) -> list[Request]:
    """Four replicas' worth of arrivals, which take a moment to fill one."""
    return arrivals([(_OVERLOAD_SECONDS, 4)], seed)


def burst(seed: int) -> list[Request]:
    """The same, behind more requests at once than three replicas seat."""
    draws = random.Random(seed)
    return [_request(0, draws) for _ in range(_BURST_REQUESTS)] + step(seed)


def _request(seconds: float, draws: random.Random) -> Request:
    return Request(seconds, draws.randint(*_PROMPT_TOKENS), draws.randint(*_OUTPUT_TOKENS))
