"""Picks the queued request that starts next, and the replica that it starts on."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from random import Random

from ullage.admission.ledger_entry import LedgerEntry
from ullage.admission.outputs import OutputLengths
from ullage.admission.queue import QueuedRequest
from ullage.admission.replica import TrackedReplica
from ullage.admission.reservation import Reservation
from ullage.admission.routing import best_first, eligible
from ullage.vllm.metrics import EngineLoad

# In overload, a late request leaves as much room again as it takes, up to this share of the
# cache, for the next one to arrive, which could still be on time.
_MOST_SPARE = 0.1
# After one request has found no room, only clearly smaller ones are worth trying.
_CLEARLY_SMALLER = 0.8
_MOST_TRIED = 4
_OUTNUMBERED_FACTOR = 4


class Scheduler:
    def __init__(self, outputs: OutputLengths, max_num_seqs: int | None, seed: int) -> None:
        self.by_name: dict[str, TrackedReplica] = {}
        self.open: list[TrackedReplica] = []
        self.reservation: Reservation | None = None
        self._outputs = outputs
        self._least_tokens = math.inf
        """A prompt shorter than this fits the context and the cache of every replica."""
        self._max_num_seqs = max_num_seqs
        self._random = Random(seed)
        self._throttling = False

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
            replica = self.by_name[name] = TrackedReplica(name, self._outputs, self._max_num_seqs)
        limits = (replica.open, replica.max_model_len, replica.ledger.cache_tokens)
        if not replica.open:
            replica.open = True
            # Equal replicas are tried in this order, which should differ between gateways.
            self.open.insert(self._random.randint(0, len(self.open)), replica)
        replica.max_model_len = max_model_len or replica.max_model_len
        if waiting or not replica.can_skip(load, asked_at):
            outnumbered = waiting and self._is_outnumbered(replica)
            throttling = waiting and self._throttling
            replica.read(load, asked_at, now, outnumbered=outnumbered, throttling=throttling)
        if limits != (True, replica.max_model_len, replica.ledger.cache_tokens):
            self._least_tokens = min(min(r.max_model_len, r.ledger.cache_tokens) for r in self.open)

    def close(self, name: str) -> None:
        if replica := self.by_name.get(name):
            if replica.open:
                replica.open = False
                self.open.remove(replica)
            if not replica.ledger.entries:
                del self.by_name[name]

    def prefill_seconds(self, tokens: int) -> float:
        return self.open[0].prefill.seconds_for(tokens) if self.open else 0.0

    def place(
        self, candidates: Iterable[QueuedRequest], now: float, *, throttling: bool, clearing: bool
    ) -> tuple[QueuedRequest, TrackedReplica, LedgerEntry] | None:
        """The first candidate that can start. Room is held for the first that cannot."""
        self._throttling = throttling
        ready = [
            replica
            for replica in self.open
            if not (replica.is_busy(now) or (throttling and replica.has_slow_streams()))
        ]
        if not ready:
            return None
        held: Reservation | None = None
        worth_trying_tokens = math.inf
        worth_trying = (queued for queued in candidates if queued.tokens < worth_trying_tokens)
        for queued in islice(worth_trying, _MOST_TRIED):
            request = queued.request
            replicas: Sequence[TrackedReplica] = self.open
            if request.failed_on or self._least_tokens <= max(
                request.prompt_tokens, request.needed_context_tokens
            ):
                replicas = eligible(replicas, request)
            fit = ready if replicas is self.open else [each for each in replicas if each in ready]
            spare_tokens = queued.tokens if queued.late and not clearing else 0.0
            for replica in best_first(fit, request, now):
                entry = replica.entry_for(request, now)
                spare = min(spare_tokens, _MOST_SPARE * replica.ledger.cache_tokens)
                if replica.has_room(entry, now, spare) and (
                    not held
                    or held.replica is not replica
                    or held.allows_backfill(entry, self._outputs)
                ):
                    return queued, replica, entry
            if len(replicas) == len(self.open):
                worth_trying_tokens = _CLEARLY_SMALLER * queued.tokens
            held = held or self._reserve(queued, replicas, now)
        return None

    def _is_outnumbered(self, replica: TrackedReplica) -> bool:
        if not replica.ledger.foreign_sequences:
            return False
        ledgers = [replica.ledger for replica in self.open]
        foreign = sum(ledger.unbooked_tokens for ledger in ledgers if ledger.foreign_sequences)
        return foreign > _OUTNUMBERED_FACTOR * sum(ledger.held_tokens for ledger in ledgers)

    def _reserve(
        self, queued: QueuedRequest, replicas: Sequence[TrackedReplica], now: float
    ) -> Reservation:
        kept = self.reservation
        if kept and kept.replica in replicas and _alike(kept.queued, queued):
            kept.queued = queued
            return kept
        roomiest = max(replicas, key=lambda replica: replica.ledger.free_tokens)
        self.reservation = Reservation(queued, roomiest, now)
        return self.reservation


def _alike(one: QueuedRequest, other: QueuedRequest) -> bool:
    """The request that stands for a class changes as requests come and turn late."""
    return one.request.client == other.request.client and one.size_class == other.size_class
