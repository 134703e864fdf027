"""One engine, and whether it can start a request now: by slots, prefill backlog and cache."""

import math

from ullage.admission.booking import Booking
from ullage.admission.ledger import Ledger
from ullage.admission.outputs import OutputLengths
from ullage.admission.pace import Pace
from ullage.admission.prefill import Prefill
from ullage.admission.prefixes import Prefixes
from ullage.admission.ticket import Ticket
from ullage.vllm.metrics import EngineLoad, counter_rise

_LONGEST_CONTEXT_TOKENS = 2**20
# Answers are taken to grow on for this long after a reading.
_EXTRAPOLATED_SECONDS = 2.0
# Others may be let in ahead by this share of the cache before a request joins their queue.
_PASSED_OVER_SHARE = 0.5
# A replica this far from full, and about as full as the ledger says, is corrected only so often.
_EASY_FULLNESS, _EASY_ERROR, _EASY_SECONDS = 0.7, 0.03, 0.9
# Prompts come whole and answers need room to grow, so this full counts as fully used.
_WORKING_FULLNESS = 0.75


class Replica:
    def __init__(self, name: str, outputs: OutputLengths, max_num_seqs: int | None) -> None:
        self.name = name
        self.open = False
        self.max_model_len = _LONGEST_CONTEXT_TOKENS
        self.stated_cache_tokens: int | None = None
        self.prefixes = Prefixes()
        self.ledger = Ledger(outputs, self.prefixes)
        self.prefill = Prefill()
        self._slots = max_num_seqs or math.inf
        self._load: EngineLoad | None = None
        self._asked_at = self._read_at = -math.inf
        self._pace = Pace()
        self._stall_tokens = self._streams = 0
        self._just_started: dict[Booking, float] = {}
        self._passed_over_tokens = 0
        self._had_own_prefill = False

    def can_skip(self, load: EngineLoad, asked_at: float) -> bool:
        """Whether a reading tells too little to be worth the work of a correction."""
        if asked_at - self._asked_at > _EASY_SECONDS or load.waiting_requests:
            return False
        seen = max(load.kv_occupancy, load.running_requests / self._slots)
        return (
            seen - _EASY_ERROR < self.fullness() < _EASY_FULLNESS
            and load.cache_tokens == self.ledger.cache_tokens
            and all(booking.ticket.streamed for booking in self.prefill.pending)
        )

    def read(
        self, load: EngineLoad, asked_at: float, now: float, *, outnumbered: bool, pacing: bool
    ) -> None:
        """`outnumbered` says that requests wait in this gate while others fill the replicas.

        `pacing` says that requests wait, and that they yield to streams that are behind.
        """
        if asked_at < self._asked_at:
            return
        if self._load:
            spared = pacing and not self.prefill.pending and self.is_behind_pace()
            idle_share = max(0.0, 1 - self.fullness() / _WORKING_FULLNESS) if spared else 0.0
            self._pace.pay(asked_at - self._asked_at, idle_share)
            self._follow_counters(self._load, load, asked_at - self._asked_at, outnumbered)
        self._load, self._asked_at, self._read_at = load, asked_at, now
        self.stated_cache_tokens = load.cache_tokens
        ledger = self.ledger
        unseen = ledger.sequences - load.running_requests - load.waiting_requests
        for booking in self.prefill.read(load, unseen, asked_at):
            self._start(booking, asked_at)
            if not booking.ticket.streamed:
                self.prefill.learn(booking, asked_at - booking.admitted_at)
        self._had_own_prefill = bool(self.prefill.pending)
        self._stall_tokens = self.prefill.tokens
        for booking in ledger.bookings:
            ticket = booking.ticket
            if ticket.streamed:
                booking.steps = ticket.output_tokens // ticket.sequences
            elif booking.started_step is not None:
                booking.steps = int(min(booking.most_steps, self._pace.step - booking.started_step))
        ledger.recount()
        self._just_started = {b: at for b, at in self._just_started.items() if at > asked_at}
        late_steps = self._pace.steps_per_second * (now - asked_at) / 2
        ledger.correct(load, asked_at, [*self._just_started, *self.prefill.pending], late_steps)

    def is_busy(self, now: float) -> bool:
        """Whether it can start nothing at all."""
        taken = self.ledger.sequences + self.ledger.foreign_sequences
        return (taken >= self._slots and not self._is_crowded_out()) or self.prefill.is_full(now)

    def is_behind_pace(self) -> bool:
        stall_seconds = self.prefill.seconds_for(self._stall_tokens)
        return self._streams > 0 and self._pace.is_behind(stall_seconds)

    def quote(self, ticket: Ticket, now: float) -> Booking:
        prompt_tokens = min(ticket.prompt_tokens, self.max_model_len * ticket.sequences)
        most_steps = self.max_model_len - prompt_tokens / ticket.sequences
        if ticket.max_output_tokens is not None:
            most_steps = min(most_steps, ticket.max_output_tokens)
        shared_tokens = min(prompt_tokens, self.prefixes.held_tokens(ticket))
        return Booking(ticket, now, prompt_tokens, most_steps, shared_tokens)

    def has_room(self, booking: Booking, now: float, spare_tokens: float = 0.0) -> bool:
        ledger = self.ledger
        if not ledger.bookings and not ledger.foreign_sequences and self._looks_empty():
            return True  # However large it is: only the engine can tell whether it fits alone.
        if self.has_slots(booking):
            seconds = min(now - self._read_at, _EXTRAPOLATED_SECONDS)
            grown_tokens = seconds * self._pace.steps_per_second * ledger.sequences
            if ledger.fits(booking, spare_tokens + grown_tokens):
                return True
        return self._is_crowded_out()

    def has_slots(self, booking: Booking) -> bool:
        taken = self.ledger.sequences + self.ledger.foreign_sequences
        return taken + booking.ticket.sequences <= self._slots

    def fullness(self) -> float:
        ledger = self.ledger
        by_slots = (ledger.sequences + ledger.foreign_sequences) / self._slots
        return max(by_slots, 1 - ledger.free_tokens / ledger.cache_tokens)

    def admit(self, booking: Booking, now: float) -> None:
        cached_tokens = self.prefixes.cached_tokens(booking.ticket)
        booking.uncached_tokens = max(0, booking.prompt_tokens - cached_tokens)
        self.ledger.add(booking)
        self.prefill.add(booking, now)
        self._stall_tokens += booking.uncached_tokens
        self._streams += booking.ticket.streamed
        self._passed_over_tokens, self._had_own_prefill = 0, True

    def first_token(self, booking: Booking, now: float) -> None:
        self.prefill.learn(booking, now - booking.admitted_at)
        if booking.started_step is None:
            self._start(booking, now)

    def release(self, booking: Booking, now: float) -> None:
        self.prefill.remove(booking, now)
        self.ledger.remove(booking, now)
        self._just_started.pop(booking, None)
        ticket = booking.ticket
        self._streams -= ticket.streamed
        if ticket.output_tokens > 0:
            self._pace.note_answer(ticket.output_tokens / ticket.sequences)
        self.prefixes.remember(ticket, self.ledger.cache_tokens - self.ledger.held_tokens)

    def _start(self, booking: Booking, at: float) -> None:
        booking.started_step = self._pace.step
        self.prefill.remove(booking, at)
        self._just_started[booking] = at

    def _looks_empty(self) -> bool:
        return self.ledger.unbooked_tokens < self.ledger.cache_tokens / 2

    def _is_crowded_out(self) -> bool:
        """Another gateway hears first of the room that its requests leave, and can keep it all.

        The engine serves in order of arrival, so one request in its queue claims a turn.
        """
        return self._passed_over_tokens > _PASSED_OVER_SHARE * self.ledger.cache_tokens

    def _follow_counters(
        self, before: EngineLoad, load: EngineLoad, seconds: float, outnumbered: bool
    ) -> None:
        prompt_tokens = counter_rise(before.prompt_tokens_total, load.prompt_tokens_total) or 0
        if outnumbered and not self._had_own_prefill:
            self._passed_over_tokens += prompt_tokens
        else:
            self._passed_over_tokens = 0
        running = max(1, (before.running_requests + load.running_requests) / 2)
        generated_tokens = counter_rise(before.generated_tokens_total, load.generated_tokens_total)
        steps = (generated_tokens or 0) / running
        decoding = self._streams > len(self.prefill.pending) or self.ledger.foreign_sequences > 0
        # Without the counter there is no pace to see, and none is kept.
        decoding &= load.generated_tokens_total is not None
        self._pace.advance(
            steps, seconds, decoding, stalled=self._had_own_prefill or prompt_tokens > 0
        )
