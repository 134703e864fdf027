"""Replicas from their start to their end, and the GPU time that they take."""

from collections.abc import Callable

from ullage.simulation.batch import Job
from ullage.simulation.clock import Action, Alarm, Clock
from ullage.simulation.engine import SimulatedEngine
from ullage.simulation.engine_spec import SimulatedEngineSpec


class SimulatedReplica:
    """An engine on the clock, which calls back at each job's first token and at its end."""

    def __init__(self, name: str, spec: SimulatedEngineSpec, clock: Clock) -> None:
        self.name = name
        self.spec = spec
        self.engine = SimulatedEngine(spec)
        self._clock = clock
        self.open_jobs: dict[Job, tuple[Action, Action]] = {}
        self._next_event = Alarm(clock, self._advance)
        self._started_at = self._last_end_at = clock.now
        self.drained_at: float | None = None

    @property
    def gpu_seconds(self) -> float:
        """From its start, loading included, until it is drained and its last answer has ended."""
        until = self._clock.now
        if self.drained_at is not None and not self.open_jobs:
            until = max(self.drained_at, self._last_end_at)
        return (until - self._started_at) * self.spec.gpus

    def submit(self, job: Job, on_first_token: Action, on_end: Action) -> None:
        self.open_jobs[job] = on_first_token, on_end
        self.engine.submit(job, self._clock.now)
        self._next_event.set(self.engine.next_event_at)

    def _advance(self) -> None:
        started, ended = self.engine.advance()
        self._next_event.set(self.engine.next_event_at)
        for job in started:
            on_first_token, _ = self.open_jobs[job]
            on_first_token()
        for job in ended:
            self._last_end_at = self._clock.now
            _, on_end = self.open_jobs.pop(job)
            on_end()


class ReplicaSet:
    def __init__(self, clock: Clock) -> None:
        self.replicas: dict[str, SimulatedReplica] = {}
        """All that were ever started."""
        self.ready: dict[str, SimulatedReplica] = {}
        self.watchers: list[Callable[[SimulatedReplica], None]] = []
        """Told when a replica enters or leaves `ready`."""
        self.clock = clock

    @property
    def gpu_seconds(self) -> float:
        return sum(replica.gpu_seconds for replica in self.replicas.values())

    def start(self, spec: SimulatedEngineSpec, cold_start_seconds: float = 0) -> SimulatedReplica:
        replica = SimulatedReplica(f"replica-{len(self.replicas)}", spec, self.clock)
        self.replicas[replica.name] = replica
        self.clock.after(cold_start_seconds, lambda: self._open(replica))
        return replica

    def drain(self, replica: SimulatedReplica) -> None:
        """It finishes what it has and takes no more. One that is still loading goes at once."""
        replica.drained_at = self.clock.now
        if self.ready.pop(replica.name, None):
            self._announce(replica)

    def _open(self, replica: SimulatedReplica) -> None:
        if replica.drained_at is None:
            self.ready[replica.name] = replica
            self._announce(replica)

    def _announce(self, replica: SimulatedReplica) -> None:
        for watcher in self.watchers:
            watcher(replica)
