"""Keeps room coming for a request that does not fit yet, while smaller ones still get by."""

from ullage.admission.ledger_entry import LedgerEntry
from ullage.admission.outputs import OutputLengths
from ullage.admission.queue import QueuedRequest
from ullage.admission.replica import TrackedReplica

# One that is less likely than this to outlast the wait is no hindrance.
_HARMLESS_CHANCE = 0.1
# What a request is taken to last beyond its output: its way to the engine, and its prefill.
_OVERHEAD_STEPS = 32
_USABLE_SHARE = 0.9


class Reservation:
    def __init__(self, queued: QueuedRequest, replica: TrackedReplica, now: float) -> None:
        self.queued = queued
        self.replica = replica
        self._entry = replica.entry_for(queued.request, now)
        self._backfilled: dict[LedgerEntry, float] = {}

    def allows_backfill(self, entry: LedgerEntry, outputs: OutputLengths) -> bool:
        """A smaller request may pass if such requests take little room, or it ends in time."""
        ledger = self.replica.ledger
        self._backfilled = {b: size for b, size in self._backfilled.items() if b in ledger.entries}
        backfilled_tokens, size = sum(self._backfilled.values()), ledger.size_of(entry)
        wanted_tokens = max(self.queued.tokens, ledger.size_of(self._entry))
        beside_tokens = _USABLE_SHARE * ledger.cache_tokens - wanted_tokens
        within_share = backfilled_tokens + size <= min(wanted_tokens / 2, beside_tokens / 4)
        # Once only those that passed stand in its way, letting more by could go on for ever.
        earlier_ones_block = (
            len(ledger.entries) > len(self._backfilled)
            and ledger.held_tokens - backfilled_tokens > beside_tokens
        )
        if not self.replica.has_slots(self._entry) or not (
            within_share or (earlier_ones_block and self._ends_in_time(entry, outputs))
        ):
            return False
        self._backfilled[entry] = size
        return True

    def _ends_in_time(self, entry: LedgerEntry, outputs: OutputLengths) -> bool:
        # The true wait lies between this horizon and the one before, which is half of it.
        steps = self.replica.ledger.steps_until_room(self._entry) / 2 - _OVERHEAD_STEPS
        return steps > 0 and (
            entry.most_steps < steps or outputs.lasts(0, steps) < _HARMLESS_CHANCE
        )
