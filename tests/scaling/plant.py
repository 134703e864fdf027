"""A deployment in whole seconds, whose engines are a few lines of arithmetic with known limits."""

import copy
import functools
import math
import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ullage.api.demand import GatewayDemand
from ullage.api.scaling import AutoscalingSpec, ScalingStatus
from ullage.scaling.policy import History, decide_replicas, removal_order
from ullage.scaling.signals import Capacity, Phase, ReplicaState, Signals
from ullage.vllm.metrics import EngineLoad

START = datetime(2030, 1, 1, tzinfo=UTC)
LONGEST_WAIT_SECONDS = 30
# Its multiples round a gauge up and down in the right proportion.
_GOLDEN_RATIO = 1.618034


def run_once(scenario):
    """For a beginning that several tests share. Each gets its own copy of the plant."""
    cached = functools.cache(scenario)

    def copied(*arguments, **options):
        plant = cached(*arguments, **options)
        # The history is immutable, and most of the size.
        return copy.deepcopy(plant, {id(plant.history): plant.history})

    return copied


@dataclass(frozen=True)
class Engine:
    """By default the cache is the limit: 80% full at 17 requests a second, and full at 18."""

    prompt: int = 1000
    output: int = 200
    step_seconds: float = 0.02
    read_seconds: float = 0.02
    """Added to a step by a full cache."""
    prompt_token_seconds: float = 1e-5
    cache_tokens: int = 200_000
    slots: int = 1024

    def at(self, rate):
        """Running requests, occupancy and the seconds of a step."""
        caches_each = (self.prompt + self.output / 2) / self.cache_tokens
        working = rate * self.prompt * self.prompt_token_seconds
        working += rate * self.output * caches_each * self.read_seconds
        step = self.step_seconds / (1 - working) if working < 0.95 else math.inf
        running = rate * self.output * step
        return running, running * caches_each, step

    def rate_at(self, occupancy):
        """The most requests a second that keep within that occupancy and the slots."""
        low, high = 0.0, 1e4
        for _ in range(40):
            running, used, _ = self.at(middle := (low + high) / 2)
            fits = used <= occupancy and running <= self.slots
            low, high = (middle, high) if fits else (low, middle)
        return low


@dataclass
class Pod:
    name: str
    created: float
    phase: Phase
    placed: float = 0.0
    prompt: float = 0.0
    generated: float = 0.0
    load: EngineLoad | None = None
    template: str = "first"


class Plant:
    def __init__(self, replicas=1, engine=None, start_up=60, gateway=True, noise=0.02, **spec):
        self.spec = AutoscalingSpec(**{"max_replicas": 50} | spec)
        self.engine, self.start_up, self.noise = engine or Engine(), start_up, noise
        self.gateway = "gateway-0" if gateway else None
        self.gpus, self.new_pods_fail, self.counters = math.inf, False, True
        self.template, self.tick_seconds = "first", 1
        self.silent, self.silent_gateways = set(), 0
        self.now, self.status, self.history = 0, ScalingStatus(), History()
        self.pods = [Pod(f"pod-0-{n}", -1e4, Phase.SERVING) for n in range(replicas)]
        self.counts, self.decisions, self.writes = [], [], 0
        self._random = random.Random(0)
        self._most_rate = self.engine.rate_at(0.98)
        self._queue = self._running = self._offered = self._relayed = self._refused = 0.0
        self._active_at = None

    @property
    def replicas(self):
        return len(self.pods)

    def run(self, seconds, rate=0.0, users=0):
        """`rate` is requests a second, or a function of the time. `users` wait for answers."""
        self.counts = []
        for second in range(seconds):
            self.now += 1
            self._start_pods()
            self._serve(rate(second) if callable(rate) else rate, users)
            if self.now % self.tick_seconds == 0:
                self._decide()
            self.counts.append(self.replicas)
        return self

    def restart_operator(self):
        self.history = History()
        self.status = ScalingStatus.model_validate(self.status.to_json())
        return self

    def replace_gateway(self):
        self.gateway, self._active_at = f"gateway-{self.now}", None
        self._queue = self._offered = self._relayed = self._refused = 0.0
        return self

    def change_engine(self, engine):
        """For the pods that start from now on."""
        self.engine, self.template = engine, f"template-{self.now}"
        self._most_rate = engine.rate_at(0.98)
        return self

    def knock(self):
        """A request whose client leaves at once."""
        self._active_at = self.now
        return self

    def _start_pods(self):
        for index, pod in enumerate(self.pods):
            if pod.phase is Phase.UNSCHEDULABLE and index < self.gpus:
                pod.phase, pod.placed = Phase.LOADING, self.now
            elif pod.phase is Phase.LOADING and self.now - pod.placed >= self.start_up:
                pod.phase = Phase.FAILING if self.new_pods_fail else Phase.SERVING

    def _serve(self, rate, users):
        serving = [pod for pod in self.pods if pod.phase is Phase.SERVING]
        most = self._most_rate * len(serving)
        if users:
            seats = self.engine.at(self._most_rate)[0] * len(serving)
            served = arrived = most * min(1.0, users / seats)
            self._queue = max(0.0, users - seats)
        else:
            arrived = rate * max(0.0, self._random.gauss(1, self.noise))
            served = min(most, self._queue + arrived)
            self._queue += arrived - served
            if self.gateway and serving and rate:
                refused = max(0.0, self._queue - LONGEST_WAIT_SECONDS * rate)
                self._queue, self._refused = self._queue - refused, self._refused + refused
        self._offered, self._relayed = self._offered + arrived, self._relayed + served
        mean = served / max(1, len(serving))
        self._running = self.engine.at(mean)[0] * len(serving)
        # Replicas with room get uneven shares, which is what tells a step from the work in it.
        spread = min(mean, self._most_rate - mean) / 2
        for index, pod in enumerate(serving):
            each = mean + spread * (index - (len(serving) - 1) / 2) / len(serving)
            running, occupancy, _ = self.engine.at(each)
            running = int(running + (self.now * _GOLDEN_RATIO) % 1)
            pod.prompt += each * self.engine.prompt
            pod.generated += each * self.engine.output
            waiting = 0 if self.gateway else round(self._queue / len(serving))
            totals = (int(pod.prompt), int(pod.generated)) if self.counters else (None, None)
            pod.load = EngineLoad(running, waiting, occupancy, None, *totals)
        if arrived or self._queue:
            self._active_at = self.now

    def signals(self):
        capacity = Capacity(self.engine.cache_tokens, self.engine.slots)
        tokens = self.engine.prompt + self.engine.output
        demand = GatewayDemand(
            idle_seconds=None if self._active_at is None else self.now - self._active_at,
            queued_requests=round(self._queue),
            open_requests=round(self._queue + self._running),
            queued_tokens=round(self._queue * tokens),
            offered_requests_total=int(self._offered),
            unserved_requests_total=int(self._refused),
            offered_tokens_total=int(self._offered * tokens),
            relayed_tokens_total=int(self._relayed * tokens),
        )
        states = [
            ReplicaState(
                pod.name,
                pod.phase,
                self.now - pod.created,
                capacity,
                pod.load if pod.phase is Phase.SERVING and pod.name not in self.silent else None,
                pod.template,
            )
            for pod in self.pods
        ]
        serving = {pod.template for pod in self.pods if pod.phase is Phase.SERVING}
        return Signals(
            now=START + timedelta(seconds=self.now),
            replicas=states,
            new_capacity=capacity,
            start_up_seconds=self.start_up,
            gateways={self.gateway: demand} if self.gateway else {},
            silent_gateways=self.silent_gateways,
            template=self.template if self.template in serving else None,
        )

    def _decide(self):
        signals = self.signals()
        scaling = decide_replicas(self.spec, self.replicas, signals, self.status, self.history)
        self.writes += scaling.status != self.status
        if scaling.replicas != self.replicas:
            self.decisions.append(scaling.status.last_decision)
        self.status, self.history = scaling.status, scaling.history
        self.held_back = scaling.held_back
        leaving = removal_order(signals)[: max(0, self.replicas - scaling.replicas)]
        self.pods = [pod for pod in self.pods if pod.name not in leaving]
        self.pods += [
            Pod(f"pod-{self.now}-{n}", self.now, Phase.UNSCHEDULABLE, template=self.template)
            for n in range(scaling.replicas - self.replicas)
        ]
