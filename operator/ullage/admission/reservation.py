"""Keeps room coming for a request that does not fit yet, while smaller ones still get by."""

from ullage.admission.booking import Booking
from ullage.admission.outputs import OutputLengths
from ullage.admission.replica import Replica
from ullage.admission.waiting import Waiter

# One that is less likely than this to outlast the wait is no hindrance.
_HARMLESS_CHANCE = 0.1
# What a request is taken to last beyond its output: its way to the engine, and its prefill.
_OVERHEAD_STEPS = 32
_USABLE_SHARE = 0.9


class Reservation:
    def __init__(self, waiter: Waiter, replica: Replica, now: float) -> None:
        self.waiter = waiter
        self.replica = replica
        self._booking = replica.quote(waiter.ticket, now)
        self._passers: dict[Booking, float] = {}

    def let_by(self, booking: Booking, outputs: OutputLengths) -> bool:
        """Those that pass share a lane of bounded width, or will be gone before it matters."""
        ledger = self.replica.ledger
        self._passers = {b: size for b, size in self._passers.items() if b in ledger.bookings}
        passing_tokens, size = sum(self._passers.values()), ledger.size_of(booking)
        wanted_tokens = max(self.waiter.tokens, ledger.size_of(self._booking))
        beside_tokens = _USABLE_SHARE * ledger.cache_tokens - wanted_tokens
        in_lane = passing_tokens + size <= min(wanted_tokens / 2, beside_tokens / 4)
        # Once only those that passed stand in its way, letting more by could go on for ever.
        earlier_ones_block = (
            len(ledger.bookings) > len(self._passers)
            and ledger.held_tokens - passing_tokens > beside_tokens
        )
        if not self.replica.has_slots(self._booking) or not (
            in_lane or (earlier_ones_block and self._ends_in_time(booking, outputs))
        ):
            return False
        self._passers[booking] = size
        return True

    def _ends_in_time(self, booking: Booking, outputs: OutputLengths) -> bool:
        # The true wait lies between this horizon and the one before, which is half of it.
        steps = self.replica.ledger.steps_until_room(self._booking) / 2 - _OVERHEAD_STEPS
        return steps > 0 and (
            booking.most_steps < steps or outputs.lasts(0, steps) < _HARMLESS_CHANCE
        )
