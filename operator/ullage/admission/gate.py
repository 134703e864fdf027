"""Decides which request runs on which replica, and when."""

from dataclasses import dataclass, field

from ullage.admission.ticket import Shed, Ticket
from ullage.api.gateway import QueueSpec
from ullage.api.units import parse_duration_seconds, parse_size_bytes
from ullage.vllm.metrics import EngineLoad


@dataclass(frozen=True)
class QueueBounds:
    max_requests: int
    max_bytes: int
    max_wait_seconds: float

    @classmethod
    def declared(cls, queue: QueueSpec) -> "QueueBounds":
        return cls(
            queue.max_requests,
            parse_size_bytes(queue.max_size),
            parse_duration_seconds(queue.max_wait),
        )


@dataclass(frozen=True)
class ReplicaSnapshot:
    active_requests: int
    booked_tokens: int
    cache_tokens: int | None
    open: bool


@dataclass(frozen=True)
class GateSnapshot:
    queued_requests: int
    queued_bytes: int
    queued_prompt_tokens: int
    active_requests: int
    replicas: dict[str, ReplicaSnapshot]


@dataclass
class _Replica:
    cache_tokens: int | None = None
    open: bool = True
    booked: dict[Ticket, int] = field(default_factory=dict)


class Gate:
    def __init__(self, bounds: QueueBounds, max_num_seqs: int | None = None, seed: int = 0):
        self._bounds = bounds
        self._replicas: dict[str, _Replica] = {}
        self._deadlines: dict[Ticket, float] = {}
        self._avoided: dict[Ticket, str] = {}

    def report(
        self,
        replica: str,
        load: EngineLoad,
        asked_at: float,
        now: float,
        max_model_len: int | None = None,
    ) -> None:
        known = self._replicas.setdefault(replica, _Replica())
        known.cache_tokens, known.open = load.cache_tokens, True

    def close(self, replica: str) -> None:
        if known := self._replicas.get(replica):
            known.open = False
            if not known.booked:
                del self._replicas[replica]

    def offer(self, ticket: Ticket, now: float) -> None:
        self._deadlines[ticket] = now + self._bounds.max_wait_seconds

    def first_token(self, ticket: Ticket, now: float) -> None:
        pass

    def retry(self, ticket: Ticket, now: float) -> None:
        failed = ticket.replica or ""
        self.finish(ticket, now, completed=False)
        ticket.replica = None
        self._avoided[ticket] = failed
        self._deadlines = {ticket: now + self._bounds.max_wait_seconds, **self._deadlines}

    def finish(self, ticket: Ticket, now: float, completed: bool) -> None:
        self._deadlines.pop(ticket, None)
        self._avoided.pop(ticket, None)
        if ticket.replica and (known := self._replicas.get(ticket.replica)):
            known.booked.pop(ticket, None)
            if not known.open:
                self.close(ticket.replica)

    def decide(self, now: float) -> list[Ticket]:
        decided = []
        kept_requests = kept_bytes = 0
        for ticket, deadline in list(self._deadlines.items()):
            if not self._admit(ticket):
                if deadline <= now:
                    ticket.shed = Shed.QUEUE_TIMEOUT
                elif kept_requests >= self._bounds.max_requests:
                    ticket.shed = Shed.QUEUE_FULL
                elif kept_bytes + ticket.body_bytes > self._bounds.max_bytes:
                    ticket.shed = Shed.QUEUE_BYTES
                else:
                    kept_requests += 1
                    kept_bytes += ticket.body_bytes
                    continue
            del self._deadlines[ticket]
            decided.append(ticket)
        return decided

    def _admit(self, ticket: Ticket) -> bool:
        output = 256 if ticket.max_output_tokens is None else min(256, ticket.max_output_tokens)
        tokens = ticket.prompt_tokens + output * ticket.sequences
        names = [name for name, known in self._replicas.items() if known.open]
        names = [name for name in names if name != self._avoided.get(ticket)] or names
        for name in sorted(names, key=lambda name: len(self._replicas[name].booked)):
            known = self._replicas[name]
            booked = sum(known.booked.values())
            if not booked or booked + tokens <= (known.cache_tokens or booked + tokens):
                known.booked[ticket] = tokens
                ticket.replica = name
                return True
        return False

    def next_deadline(self) -> float | None:
        return min(self._deadlines.values(), default=None)

    def poll_seconds(self) -> float:
        return 0.25

    def retry_after_seconds(self, now: float) -> int:
        return max(1, round(self._bounds.max_wait_seconds))

    def snapshot(self) -> GateSnapshot:
        return GateSnapshot(
            len(self._deadlines),
            sum(ticket.body_bytes for ticket in self._deadlines),
            sum(ticket.prompt_tokens for ticket in self._deadlines),
            sum(len(known.booked) for known in self._replicas.values()),
            {
                name: ReplicaSnapshot(
                    len(known.booked), sum(known.booked.values()), known.cache_tokens, known.open
                )
                for name, known in self._replicas.items()
            },
        )
