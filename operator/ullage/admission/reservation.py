"""Keeps room coming for a request that does not fit yet, while smaller ones still get by."""

from ullage.admission.booking import Booking
from ullage.admission.outputs import OutputLengths
from ullage.admission.replica import Replica
from ullage.admission.waiting import Waiter

# One that is less likely than this to outlast the wait is no hindrance.
_HARMLESS_CHANCE = 0.1


class Reservation:
    def __init__(self, waiter: Waiter, replica: Replica, now: float) -> None:
        self.waiter = waiter
        self.replica = replica
        self._booking = replica.quote(waiter.ticket, now)
        self._passers: dict[Booking, float] = {}

    def let_by(self, booking: Booking, outputs: OutputLengths) -> bool:
        """Those that pass share a lane of bounded width, or will be gone before it matters."""
        ledger = self.replica.ledger
        if not self.replica.has_slots(self._booking):
            return False
        wanted_tokens = ledger.size_of(self._booking)
        lane_tokens = min(wanted_tokens, ledger.cache_tokens - wanted_tokens) / 2
        self._passers = {b: size for b, size in self._passers.items() if b in ledger.bookings}
        if sum(self._passers.values()) + ledger.size_of(booking) <= lane_tokens:
            self._passers[booking] = ledger.size_of(booking)
            return True
        # The true wait lies between this horizon and the one before, which is half of it.
        steps = ledger.steps_until_room(self._booking) / 2
        return booking.most_steps < steps or outputs.lasts(0, steps) < _HARMLESS_CHANCE
