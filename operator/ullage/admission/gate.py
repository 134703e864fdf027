"""Decides which request runs on which replica, and when."""

import math
from itertools import islice
from typing import NamedTuple

from ullage.admission.booking import Booking
from ullage.admission.bounds import QueueBounds
from ullage.admission.drain import Drain
from ullage.admission.outputs import HORIZONS, OutputLengths
from ullage.admission.pool import Pool
from ullage.admission.replica import Replica
from ullage.admission.snapshot import GateSnapshot, ReplicaSnapshot
from ullage.admission.ticket import Shed, Ticket
from ullage.admission.waiting import Waiter, Waiting
from ullage.vllm.metrics import EngineLoad

__all__ = ["Gate", "GateSnapshot", "QueueBounds", "ReplicaSnapshot"]

# The first token is due within 2 s and three times the prompt's own prefill. This much of each
# may pass in the queue; the rest is for the engine.
_TIMELY_SECONDS, _TIMELY_PREFILLS = 1.2, 1.5
_POLL_SECONDS_QUEUED, _POLL_SECONDS_ACTIVE, _POLL_SECONDS_IDLE = 0.1, 0.25, 1.0
_LONGEST_RETRY_AFTER_SECONDS = 120
# A queue this long is searched in full no more often than this, unless room has been freed.
_LONG_QUEUE_REQUESTS, _SEARCH_SECONDS = 64, 0.02


class _Running(NamedTuple):
    replica: Replica
    booking: Booking
    charged_tokens: float
    """What its turn in the queue was charged."""


class Gate:
    """`now` is seconds on any monotonic clock. Call `decide` after each change."""

    def __init__(self, bounds: QueueBounds, max_num_seqs: int | None = None, seed: int = 0) -> None:
        self._bounds = bounds
        self._outputs = OutputLengths()
        self._pool = Pool(self._outputs, max_num_seqs, seed)
        self._drain = Drain(bounds.max_wait_seconds)
        self._waiting = Waiting(bounds.max_wait_seconds)
        self._running: dict[Ticket, _Running] = {}
        self._arrivals: list[Waiter] = []
        self._learnt_at = self._admitted_at = self._searched_at = -math.inf
        self._room_changed = False

    def report(
        self,
        replica: str,
        load: EngineLoad,
        asked_at: float,
        now: float,
        max_model_len: int | None = None,
    ) -> None:
        """A reading that was requested at `asked_at`. Adds the replica, or opens it again."""
        self._learn_outputs(now)
        self._elapse(now)
        self._searched_at = -math.inf
        if not self._pool.open and self._bounds.wake_seconds is not None:
            self._waiting.restart(now, self._bounds.wake_seconds)
        waiting = bool(self._waiting.by_ticket)
        self._pool.report(replica, load, asked_at, now, max_model_len, waiting)

    def close(self, replica: str) -> None:
        """No new work. Its requests stay booked, and it is forgotten when they have finished."""
        self._pool.close(replica)

    def offer(self, ticket: Ticket, now: float) -> None:
        self._enqueue(ticket, now)

    def first_token(self, ticket: Ticket, now: float) -> None:
        if running := self._running.get(ticket):
            running.replica.first_token(running.booking, now)
            self._room_changed = True

    def retry(self, ticket: Ticket, now: float) -> None:
        """Its replica failed before the first byte. It goes first, and elsewhere if it can."""
        if running := self._running.pop(ticket, None):
            self._release(running.replica, running.booking, now)
            ticket.replica = None
            ticket.failed_on += (running.replica.name,)
            self._enqueue(ticket, now)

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
            self._drain.finished(charged_tokens)

    def decide(self, now: float) -> list[Ticket]:
        """The tickets newly admitted, which have `replica` set, or shed, which have `shed` set."""
        decided: list[Ticket] = []
        waiting = self._waiting
        while waiting.by_ticket:
            if ticket := self._admit_next(now):
                decided.append(ticket)
                continue
            while (deadline := self.next_deadline()) is not None and deadline <= now:
                decided.append(self._shed(self._first_to_expire()[0], Shed.QUEUE_TIMEOUT))
            decided += self._shed_excess(now)
            held = self._pool.reservation
            if not held or held.waiter.ticket in waiting.by_ticket:
                break
            # The room that was held for it is free for others now.
            self._pool.reservation = None
        if not waiting.by_ticket:
            self._pool.reservation = None
        self._arrivals.clear()
        return decided

    def next_deadline(self) -> float | None:
        return self._first_to_expire()[1] if self._waiting.by_ticket else None

    def poll_seconds(self) -> float:
        """How soon the next reading of each replica is wanted."""
        if self._waiting.by_ticket:
            return _POLL_SECONDS_QUEUED
        return _POLL_SECONDS_ACTIVE if self._running else _POLL_SECONDS_IDLE

    def retry_after_seconds(self, now: float) -> int:
        """How long the queue would take to empty, at the rate at which work has been finishing."""
        self._elapse(now)
        seconds = self._drain.seconds_for(self._waiting.tokens) if self._pool.open else None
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
            for name, replica in self._pool.by_name.items()
        }
        waiting = self._waiting
        return GateSnapshot(
            queued_requests=len(waiting.by_ticket),
            queued_bytes=waiting.body_bytes,
            queued_prompt_tokens=waiting.prompt_tokens,
            active_requests=len(self._running),
            replicas=replicas,
        )

    def _first_to_expire(self) -> tuple[Waiter, float]:
        if self._pool.open or self._bounds.wake_seconds is None:
            waiter = self._waiting.first_to_expire()
            return waiter, waiter.expires_at
        waiter = self._waiting.oldest()
        return waiter, waiter.queued_at + self._bounds.wake_seconds

    def _enqueue(self, ticket: Ticket, now: float) -> None:
        limit = HORIZONS[-1] if ticket.max_output_tokens is None else ticket.max_output_tokens
        output_tokens = ticket.sequences * self._outputs.expected_tokens(min(limit, HORIZONS[-1]))
        prefill_seconds = self._pool.prefill_seconds(ticket.prompt_tokens)
        waiter = Waiter(
            ticket,
            tokens=max(1.0, ticket.prompt_tokens + output_tokens),
            queued_at=now,
            late_at=now + _TIMELY_SECONDS + _TIMELY_PREFILLS * prefill_seconds,
            expires_at=now + self._bounds.max_wait_seconds,
        )
        if self._waiting.by_ticket and self._pool.open:
            self._drain.queued(waiter.tokens)
        self._waiting.add(waiter)
        self._arrivals.append(waiter)

    def _admit_next(self, now: float) -> Ticket | None:
        if not self._room_changed and self._is_hurried(now):
            return None
        seconds_left = self._waiting.first_to_expire().expires_at - now
        clearing, pacing = self._drain.policy(self._waiting.tokens, seconds_left)
        candidates = self._waiting.candidates(now, clearing, self._drain.overloaded)
        if hurried := self._is_hurried(now):
            candidates = islice(candidates, 1)
        placed = self._pool.place(candidates, now, pacing=pacing, clearing=clearing)
        if placed:
            return self._admit(*placed, now)
        self._room_changed = False
        if not hurried:
            self._searched_at = now
        return None

    def _is_hurried(self, now: float) -> bool:
        """A long queue that has just been searched in vain is not searched again at each event."""
        long_queue = len(self._waiting.by_ticket) > _LONG_QUEUE_REQUESTS
        return long_queue and now - self._searched_at < _SEARCH_SECONDS

    def _admit(self, waiter: Waiter, replica: Replica, booking: Booking, now: float) -> Ticket:
        ticket = waiter.ticket
        if not self._running:
            self._elapse(now)
        held = self._pool.reservation
        self._waiting.serve(waiter, now, held_for=held.waiter if held else None)
        replica.admit(booking, now)
        self._running[ticket] = _Running(replica, booking, waiter.tokens)
        self._admitted_at = now
        ticket.replica = replica.name
        return ticket

    def _release(self, replica: Replica, booking: Booking, now: float) -> None:
        replica.release(booking, now)
        self._room_changed = True
        if not self._running:
            self._drain.elapse(now, busy=True)
        if not replica.open:
            self.close(replica.name)

    def _shed_excess(self, now: float) -> list[Ticket]:
        waiting, bounds = self._waiting, self._bounds
        if not (arrivals := self._arrivals):
            return []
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

    def _elapse(self, now: float) -> None:
        self._drain.elapse(now, busy=bool(self._running))

    def _learn_outputs(self, now: float) -> None:
        outputs = self._outputs
        if now - self._learnt_at >= 1 or outputs.unlearnt_requests > outputs.learnt_requests / 4:
            self._learnt_at = now
            outputs.learn(booking.steps for _, booking, _ in self._running.values())
