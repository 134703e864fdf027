"""Decides which request runs on which replica, and when."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from ullage.admission.booking import Booking
from ullage.admission.drain import Drain
from ullage.admission.outputs import HORIZONS, OutputLengths
from ullage.admission.replica import Replica
from ullage.admission.reservation import Reservation
from ullage.admission.routing import able, best_first
from ullage.admission.snapshot import GateSnapshot, ReplicaSnapshot
from ullage.admission.ticket import Shed, Ticket
from ullage.admission.waiting import Waiter, Waiting
from ullage.api.gateway import QueueSpec
from ullage.api.units import parse_duration_seconds, parse_size_bytes
from ullage.vllm.metrics import EngineLoad

__all__ = ["Gate", "GateSnapshot", "QueueBounds", "ReplicaSnapshot"]

# The first token is due within 2 s and three times the prompt's own prefill. This much of the
# 2 s may pass in the queue, and one more prefill; the rest is for the engine.
_TIMELY_SECONDS = 1.2
_POLL_SECONDS_QUEUED, _POLL_SECONDS_ACTIVE, _POLL_SECONDS_IDLE = 0.1, 0.25, 1.0
_LONGEST_RETRY_AFTER_SECONDS = 120
_FILLER_SPARE = 0.1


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


class Gate:
    """`now` is seconds on any monotonic clock. Call `decide` after each change."""

    def __init__(self, bounds: QueueBounds, max_num_seqs: int | None = None, seed: int = 0) -> None:
        self._bounds = bounds
        self._max_num_seqs = max_num_seqs
        self._random = Random(seed)
        self._outputs = OutputLengths()
        self._drain = Drain()
        self._waiting = Waiting(bounds.max_wait_seconds)
        self._replicas: dict[str, Replica] = {}
        self._open: list[Replica] = []
        self._running: dict[Ticket, tuple[Replica, Booking, float]] = {}
        self._arrivals: list[Waiter] = []
        self._reservation: Reservation | None = None
        self._learnt_at = self._admitted_at = -math.inf

    def report(
        self,
        replica: str,
        load: EngineLoad,
        asked_at: float,
        now: float,
        max_model_len: int | None = None,
    ) -> None:
        """A reading that was requested at `asked_at`. Adds the replica, or opens it again."""
        if (known := self._replicas.get(replica)) is None:
            known = self._replicas[replica] = Replica(replica, self._outputs, self._max_num_seqs)
        if not known.open:
            known.open = True
            # Equal replicas are tried in this order, which must differ from gateway to gateway.
            self._open.insert(self._random.randint(0, len(self._open)), known)
        known.max_model_len = max_model_len or known.max_model_len
        self._learn_outputs(now)
        known.read(load, asked_at, now)

    def close(self, replica: str) -> None:
        """No new work. Its requests stay booked, and it is forgotten when they have finished."""
        if known := self._replicas.get(replica):
            if known.open:
                known.open = False
                self._open.remove(known)
            if not known.ledger.bookings:
                del self._replicas[replica]

    def offer(self, ticket: Ticket, now: float) -> None:
        self._enqueue(ticket, now, avoided=None)

    def first_token(self, ticket: Ticket, now: float) -> None:
        if running := self._running.get(ticket):
            running[0].first_token(running[1], now)

    def retry(self, ticket: Ticket, now: float) -> None:
        """Its replica failed before the first byte. It goes first, and elsewhere if it can."""
        if running := self._running.pop(ticket, None):
            self._release(running[0], running[1], now)
            ticket.replica = None
            self._enqueue(ticket, now, avoided=running[0].name)

    def finish(self, ticket: Ticket, now: float, completed: bool) -> None:
        """Any outcome, in any state. `completed` says that `output_tokens` is its true length."""
        if waiter := self._waiting.by_ticket.get(ticket):
            self._waiting.remove(waiter)
        elif running := self._running.pop(ticket, None):
            replica, booking, charged_tokens = running
            self._release(replica, booking, now)
            steps = ticket.output_tokens / ticket.sequences
            if booking.most_steps and steps:
                # One that met its limit might have gone on, as might one that was cut off.
                self._outputs.record(steps, ended=completed and steps < booking.most_steps)
            if completed:
                tokens = ticket.prompt_tokens + ticket.output_tokens
                self._waiting.charge(ticket.client, tokens - charged_tokens)
            self._drain.record(charged_tokens, now)

    def decide(self, now: float) -> list[Ticket]:
        """The tickets newly admitted, which have `replica` set, or shed, which have `shed` set."""
        decided: list[Ticket] = []
        waiting = self._waiting
        while waiting.by_ticket and (ticket := self._admit_next(now)):
            decided.append(ticket)
        while waiting.by_ticket and (oldest := waiting.oldest()).expires_at <= now:
            decided.append(self._shed(oldest, Shed.QUEUE_TIMEOUT))
        if self._arrivals:
            decided += self._shed_excess(now)
        if (reserved := self._reservation) and reserved.waiter.ticket not in waiting.by_ticket:
            self._reservation = None
            decided += self.decide(now)
        return decided

    def next_deadline(self) -> float | None:
        return self._waiting.oldest().expires_at if self._waiting.by_ticket else None

    def poll_seconds(self) -> float:
        """How soon the next reading of each replica is wanted."""
        if self._waiting.by_ticket:
            return _POLL_SECONDS_QUEUED
        return _POLL_SECONDS_ACTIVE if self._running else _POLL_SECONDS_IDLE

    def retry_after_seconds(self, now: float) -> int:
        """How long the queue would take to empty, at the rate at which work has been finishing."""
        seconds = self._drain.seconds_for(self._waiting.tokens, now) if self._open else None
        if seconds is None:
            seconds = self._bounds.max_wait_seconds
        return max(1, min(math.ceil(seconds), _LONGEST_RETRY_AFTER_SECONDS))

    def snapshot(self) -> GateSnapshot:
        replicas = {
            name: ReplicaSnapshot(
                active_requests=len(replica.ledger.bookings),
                booked_tokens=round(replica.ledger.booked_tokens),
                cache_tokens=replica.stated_cache_tokens,
                open=replica.open,
            )
            for name, replica in self._replicas.items()
        }
        waiting = self._waiting
        return GateSnapshot(
            queued_requests=len(waiting.by_ticket),
            queued_bytes=waiting.body_bytes,
            queued_prompt_tokens=waiting.prompt_tokens,
            active_requests=len(self._running),
            replicas=replicas,
        )

    def _enqueue(self, ticket: Ticket, now: float, avoided: str | None) -> None:
        limit = HORIZONS[-1] if ticket.max_output_tokens is None else ticket.max_output_tokens
        output_tokens = ticket.sequences * self._outputs.expected_tokens(min(limit, HORIZONS[-1]))
        own_seconds = self._open[0].prefill.seconds_for(ticket.prompt_tokens) if self._open else 0
        waiter = Waiter(
            ticket,
            tokens=max(1.0, ticket.prompt_tokens + output_tokens),
            late_at=now + _TIMELY_SECONDS + own_seconds,
            expires_at=now + self._bounds.max_wait_seconds,
            avoided=avoided,
        )
        self._waiting.add(waiter, now)
        self._arrivals.append(waiter)

    def _admit_next(self, now: float) -> Ticket | None:
        ready = [replica for replica in self._open if not replica.is_busy(now)]
        if not ready:
            return None
        drain_seconds = self._drain.seconds_for(self._waiting.tokens, now) or 0.0
        clearing = drain_seconds < self._bounds.max_wait_seconds / 3
        reserved: Reservation | None = None
        for waiter, filler in self._waiting.candidates(now, clearing):
            ticket = waiter.ticket
            replicas = able(self._open, ticket, waiter.avoided)
            for replica in best_first([r for r in replicas if r in ready], ticket, now):
                booking = replica.quote(ticket, now)
                spare = (
                    _FILLER_SPARE * replica.ledger.cache_tokens if filler and not clearing else 0
                )
                if not replica.has_room(booking, now, spare):
                    continue
                if reserved and reserved.replica is replica:
                    if not reserved.lets_by(booking, self._outputs):
                        continue
                    reserved.note_passer(booking)
                return self._admit(waiter, replica, booking, now)
            if not reserved and not filler:
                reserved = self._reserve(waiter, replicas, now)
        return None

    def _reserve(self, waiter: Waiter, replicas: Sequence[Replica], now: float) -> Reservation:
        kept = self._reservation
        if not kept or kept.waiter is not waiter or kept.replica not in replicas:
            roomiest = max(replicas, key=lambda replica: replica.ledger.free_tokens)
            kept = self._reservation = Reservation(waiter, roomiest, now)
        return kept

    def _admit(self, waiter: Waiter, replica: Replica, booking: Booking, now: float) -> Ticket:
        ticket = waiter.ticket
        if not self._running:
            self._drain.resume(now)
        self._waiting.serve(waiter, now)
        replica.admit(booking, now)
        self._running[ticket] = replica, booking, waiter.tokens
        self._admitted_at = now
        ticket.replica = replica.name
        return ticket

    def _release(self, replica: Replica, booking: Booking, now: float) -> None:
        replica.release(booking, now)
        if not replica.open:
            self.close(replica.name)

    def _shed_excess(self, now: float) -> list[Ticket]:
        waiting, bounds = self._waiting, self._bounds
        arrivals, self._arrivals = self._arrivals, []
        shed = [
            self._shed(waiter, Shed.QUEUE_BYTES)
            for waiter in arrivals
            if waiter.ticket.body_bytes > bounds.max_bytes
            and waiting.by_ticket.get(waiter.ticket) is waiter
        ]
        moving = now - self._admitted_at < _TIMELY_SECONDS
        while True:
            if len(waiting.by_ticket) > bounds.max_requests:
                reason = Shed.QUEUE_FULL
            elif waiting.body_bytes > bounds.max_bytes:
                reason = Shed.QUEUE_BYTES
            else:
                return shed
            by_bytes = reason is Shed.QUEUE_BYTES
            shed.append(self._shed(waiting.crowder(by_bytes, arrivals[-1], now, moving), reason))

    def _shed(self, waiter: Waiter, reason: Shed) -> Ticket:
        self._waiting.remove(waiter)
        waiter.ticket.shed = reason
        return waiter.ticket

    def _learn_outputs(self, now: float) -> None:
        outputs = self._outputs
        if now - self._learnt_at >= 1 or outputs.unlearnt_requests > outputs.learnt_requests / 4:
            self._learnt_at = now
            outputs.learn(booking.steps for _, booking, _ in self._running.values())
