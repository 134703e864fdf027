"""The replicas together, and which waiting request starts next on which of them."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random

from ullage.admission.booking import Booking
from ullage.admission.outputs import OutputLengths
from ullage.admission.replica import Replica
from ullage.admission.reservation import Reservation
from ullage.admission.routing import able, best_first
from ullage.admission.waiting import Waiter
from ullage.vllm.metrics import EngineLoad

# In overload, a late request leaves as much room again as it takes, up to this share of the
# cache, for the next one to arrive, which could still be on time.
_MOST_SPARE = 0.1
# After one request has found no room, only clearly smaller ones are worth trying.
_CLEARLY_SMALLER = 0.8
_MOST_TRIED = 4
_OUTNUMBERED_FACTOR = 4


class Pool:
    def __init__(self, outputs: OutputLengths, max_num_seqs: int | None, seed: int) -> None:
        self.by_name: dict[str, Replica] = {}
        self.open: list[Replica] = []
        self.reservation: Reservation | None = None
        self._outputs = outputs
        self._least_tokens = math.inf
        """A prompt shorter than this fits the context and the cache of every replica."""
        self._max_num_seqs = max_num_seqs
        self._random = Random(seed)
        self._pacing = False

    def report(
        self,
        name: str,
        load: EngineLoad,
        asked_at: float,
        now: float,
        max_model_len: int | None,
        waiting: bool,
    ) -> None:
        if (replica := self.by_name.get(name)) is None:
            replica = self.by_name[name] = Replica(name, self._outputs, self._max_num_seqs)
        limits = (replica.open, replica.max_model_len, replica.ledger.cache_tokens)
        if not replica.open:
            replica.open = True
            # Equal replicas are tried in this order, which should differ between gateways.
            self.open.insert(self._random.randint(0, len(self.open)), replica)
        replica.max_model_len = max_model_len or replica.max_model_len
        if waiting or not replica.can_skip(load, asked_at):
            outnumbered = waiting and self._is_outnumbered(replica)
            pacing = waiting and self._pacing
            replica.read(load, asked_at, now, outnumbered=outnumbered, pacing=pacing)
        if limits != (True, replica.max_model_len, replica.ledger.cache_tokens):
            self._least_tokens = min(min(r.max_model_len, r.ledger.cache_tokens) for r in self.open)

    def close(self, name: str) -> None:
        if replica := self.by_name.get(name):
            if replica.open:
                replica.open = False
                self.open.remove(replica)
            if not replica.ledger.bookings:
                del self.by_name[name]

    def prefill_seconds(self, tokens: int) -> float:
        return self.open[0].prefill.seconds_for(tokens) if self.open else 0.0

    def place(
        self, candidates: Iterable[Waiter], now: float, *, pacing: bool, clearing: bool
    ) -> tuple[Waiter, Replica, Booking] | None:
        """The first candidate that can start. Room is held for the first that cannot."""
        self._pacing = pacing
        ready = [
            replica
            for replica in self.open
            if not (replica.is_busy(now) or (pacing and replica.is_behind_pace()))
        ]
        if not ready:
            return None
        held: Reservation | None = None
        worth_trying_tokens = math.inf
        worth_trying = (waiter for waiter in candidates if waiter.tokens < worth_trying_tokens)
        for waiter in islice(worth_trying, _MOST_TRIED):
            ticket = waiter.ticket
            replicas: Sequence[Replica] = self.open
            if ticket.failed_on or self._least_tokens <= max(
                ticket.prompt_tokens, ticket.needed_context_tokens
            ):
                replicas = able(replicas, ticket)
            fit = ready if replicas is self.open else [each for each in replicas if each in ready]
            spare_tokens = waiter.tokens if waiter.late and not clearing else 0.0
            for replica in best_first(fit, ticket, now):
                booking = replica.quote(ticket, now)
                spare = min(spare_tokens, _MOST_SPARE * replica.ledger.cache_tokens)
                if replica.has_room(booking, now, spare) and (
                    not held or held.replica is not replica or held.let_by(booking, self._outputs)
                ):
                    return waiter, replica, booking
            if len(replicas) == len(self.open):
                worth_trying_tokens = _CLEARLY_SMALLER * waiter.tokens
            held = held or self._reserve(waiter, replicas, now)
        return None

    def _is_outnumbered(self, replica: Replica) -> bool:
        if not replica.ledger.foreign_sequences:
            return False
        ledgers = [replica.ledger for replica in self.open]
        foreign = sum(ledger.unbooked_tokens for ledger in ledgers if ledger.foreign_sequences)
        return foreign > _OUTNUMBERED_FACTOR * sum(ledger.held_tokens for ledger in ledgers)

    def _reserve(self, waiter: Waiter, replicas: Sequence[Replica], now: float) -> Reservation:
        kept = self.reservation
        if kept and kept.replica in replicas and _alike(kept.waiter, waiter):
            kept.waiter = waiter
            return kept
        roomiest = max(replicas, key=lambda replica: replica.ledger.free_tokens)
        self.reservation = Reservation(waiter, roomiest, now)
        return self.reservation


def _alike(one: Waiter, other: Waiter) -> bool:
    """The request that stands for a class changes as requests come and turn late."""
    return one.ticket.client == other.ticket.client and one.size_class == other.size_class
