"""A trace, sent through gateways to replicas."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ullage.simulation.clock import Clock
from ullage.simulation.engine_spec import SimulatedEngineSpec
from ullage.simulation.gateway import AdmissionPolicy, Knowledge, SimulatedGateway
from ullage.simulation.replica_set import ReplicaSet
from ullage.simulation.request import Refused, Request, Served

TOO_LONG = "too_long"
# Gateways start at different times, so their readings do not coincide.
_STAGGER_SECONDS = 0.037


@dataclass(frozen=True)
class Outcome:
    served: list[Served]
    """In the order in which they ended."""
    refused: list[Refused]
    preemptions: int
    gpu_seconds: float


class Replay:
    """One run. To add or drain replicas on the way, set an action on `clock`."""

    def __init__(
        self,
        spec: SimulatedEngineSpec,
        replicas: int,
        policies: Sequence[AdmissionPolicy],
        knowledge: Knowledge | None = None,
        seed: int = 0,
    ) -> None:
        self.clock = Clock()
        self.replica_set = ReplicaSet(self.clock)
        self.spec = spec
        self._knowledge = knowledge = knowledge or Knowledge()
        self._random = random.Random(seed)
        self._served: list[Served] = []
        self._refused: list[Refused] = []
        self._arrived_requests = 0
        results = self._served, self._refused
        self.gateways = [
            SimulatedGateway(policy, self.replica_set, knowledge, results, pod * _STAGGER_SECONDS)
            for pod, policy in enumerate(policies)
        ]
        for _ in range(replicas):
            self.replica_set.start(spec)

    @property
    def open_requests(self) -> int:
        return self._arrived_requests - len(self._served) - len(self._refused)

    def run(self, requests: Sequence[Request]) -> Outcome:
        """Until every request, given in order of arrival, is served or refused."""
        for request in requests:
            self.clock.at(request.arrival_seconds, partial(self._arrive, request))
        while len(self._served) + len(self._refused) < len(requests):
            self.clock.run_next()
        preemptions = sum(each.engine.preemptions for each in self.replica_set.replicas.values())
        return Outcome(self._served, self._refused, preemptions, self.replica_set.gpu_seconds)

    def _arrive(self, request: Request) -> None:
        self._arrived_requests += 1
        # As vLLM does: a prompt must leave room for one token, and the output ends at the context.
        room_tokens = self.spec.max_model_len - request.prompt_tokens
        if room_tokens < 1:
            self._refused.append(Refused(request, TOO_LONG))
            return
        if request.output_tokens > room_tokens:
            request = replace(request, output_tokens=room_tokens)
        error = self._random.lognormvariate(0, self._knowledge.prompt_error)
        estimated_tokens = min(
            math.ceil(request.prompt_tokens * error), self.spec.max_model_len - 1
        )
        self._random.choice(self.gateways).receive(request, estimated_tokens)
