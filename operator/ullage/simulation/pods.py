"""The replicas as Kubernetes adds and removes them, and as the operator sees them."""

from ullage.scaling.signals import Capacity, Phase, ReplicaState
from ullage.simulation.clock import Clock
from ullage.simulation.engine_spec import EngineSpec
from ullage.simulation.replica_set import ReplicaSet, SimulatedReplica


class Pods:
    """Replicas that exist already count as started before the replay, unobserved."""

    def __init__(
        self, replica_set: ReplicaSet, clock: Clock, engine: EngineSpec, start_up_seconds: float
    ) -> None:
        self.capacity = Capacity(engine.cache_tokens, engine.max_num_seqs)
        self.measured_start_up_seconds: float | None = None
        self._replica_set = replica_set
        self._clock = clock
        self._engine = engine
        self._start_up_seconds = start_up_seconds
        self._created_at = dict.fromkeys(replica_set.replicas, -start_up_seconds)
        self._draining: list[SimulatedReplica] = []
        replica_set.watchers.append(self._on_readiness)

    @property
    def desired(self) -> int:
        return len(self._created_at)

    def count_draining(self) -> int:
        self._draining = [replica for replica in self._draining if replica.open_requests]
        return len(self._draining)

    def states(self) -> list[ReplicaState]:
        now, states = self._clock.now, []
        for name, created_at in self._created_at.items():
            replica = self._replica_set.ready.get(name)
            phase = Phase.SERVING if replica else Phase.LOADING
            load = replica.engine.load(now) if replica else None
            states.append(ReplicaState(name, phase, now - created_at, self.capacity, load))
        return states

    def add(self) -> None:
        replica = self._replica_set.start(self._engine, self._start_up_seconds)
        self._created_at[replica.name] = self._clock.now

    def remove(self, name: str) -> None:
        del self._created_at[name]
        self._draining.append(self._replica_set.replicas[name])
        self._replica_set.drain(self._replica_set.replicas[name])

    def _on_readiness(self, replica: SimulatedReplica) -> None:
        if replica.name in self._replica_set.ready and self._created_at[replica.name] >= 0:
            self.measured_start_up_seconds = self._start_up_seconds
