"""The requests that wait, and the order in which they are tried."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from ullage.admission.ticket import Ticket
from ullage.admission.turns import Turns

# How many classes are looked at when the one whose turn it is cannot start.
_CLASSES_TRIED = 10
# Requests below this size are all of one class.
_SMALLEST_CLASS_TOKENS = 256


@dataclass(slots=True, eq=False)
class Waiter:
    ticket: Ticket
    tokens: float
    """Its prompt and the output expected, which is what its turn costs."""
    queued_at: float
    late_at: float
    """Started after this, it misses the latency target."""
    expires_at: float
    size_class: int = 0
    late: bool = False
    held: bool = False
    """It has waited for the model to wake."""


@dataclass(slots=True)
class _Lane:
    """One client's requests of about one size, oldest first."""

    served_at: float
    timely: OrderedDict[Waiter, None] = field(default_factory=OrderedDict)
    late: OrderedDict[Waiter, None] = field(default_factory=OrderedDict)
    body_bytes: int = 0

    def __len__(self) -> int:
        return len(self.timely) + len(self.late)

    def age(self, now: float) -> None:
        while self.timely and (oldest := next(iter(self.timely))).late_at < now:
            del self.timely[oldest]
            self.late[oldest] = None
            oldest.late = True


@dataclass(slots=True)
class _Client:
    lanes: dict[int, _Lane] = field(default_factory=dict)
    turns: Turns[int] = field(default_factory=Turns)
    owed_tokens: float = 0.0


class Waiting:
    """Clients take turns by tokens, and within a client so do classes of size.

    Within a class, a request that can still meet the latency target goes before one that cannot.
    In arrival order, lasting overload would make every request as late as the queue is long.
    """

    def __init__(self, max_wait_seconds: float) -> None:
        self.by_ticket: OrderedDict[Ticket, Waiter] = OrderedDict()
        self.body_bytes = self.prompt_tokens = 0
        self.tokens = 0.0
        self._max_wait_seconds = max_wait_seconds
        # Most requests find the queue empty and leave at once, and need no place in any order.
        self._alone: Waiter | None = None
        self._patience_seconds = max_wait_seconds / 3
        self._retries: dict[Waiter, None] = {}
        self._behind_held: OrderedDict[Waiter, None] = OrderedDict()
        self._clients: dict[str, _Client] = {}
        self._turns: Turns[str] = Turns()
        self._requests_by_client: dict[str, int] = {}
        self._bytes_by_client: dict[str, int] = {}

    def oldest(self) -> Waiter:
        return next(iter(self.by_ticket.values()))

    def first_to_expire(self) -> Waiter:
        """The oldest, unless that was held and so outlasts those that came after the wake."""
        oldest = self.oldest()
        if not self._behind_held:
            return oldest
        return min(oldest, next(iter(self._behind_held)), key=lambda waiter: waiter.expires_at)

    def add(self, waiter: Waiter) -> None:
        if self.by_ticket and self.oldest().held:
            self._behind_held[waiter] = None
        self.by_ticket[waiter.ticket] = waiter
        self._count(waiter, 1)
        if len(self.by_ticket) == 1:
            self._alone = waiter
            return
        if self._alone:
            self._file(self._alone)
            self._alone = None
        self._file(waiter)

    def restart(self, now: float, most_held_seconds: float) -> None:
        """A replica opens. Those held keep their deadline, and have at least the usual wait."""
        self._behind_held.clear()
        for waiter in self.by_ticket.values():
            deadline = waiter.queued_at + most_held_seconds
            waiter.expires_at = max(deadline, min(now, deadline) + self._max_wait_seconds)
            waiter.held = True

    def serve(self, waiter: Waiter, now: float, held_for: Waiter | None) -> None:
        if not waiter.ticket.failed_on and len(self.by_ticket) > 1:
            client = self._clients[waiter.ticket.client]
            client.owed_tokens += waiter.tokens
            # If short requests spent a client's turns, its long one would never keep the room.
            if (
                not held_for
                or held_for.ticket.client != waiter.ticket.client
                or held_for.size_class <= waiter.size_class
            ):
                self._turns.serve(waiter.ticket.client, client.owed_tokens)
                client.owed_tokens = 0.0
            client.turns.serve(waiter.size_class, waiter.tokens)
            client.lanes[waiter.size_class].served_at = now
        self.remove(waiter)

    def charge(self, client: str, tokens: float) -> None:
        """For output beyond what its turn was charged, or short of it."""
        self._turns.charge(client, tokens)

    def remove(self, waiter: Waiter) -> None:
        ticket, name = waiter.ticket, waiter.ticket.client
        del self.by_ticket[ticket]
        self._behind_held.pop(waiter, None)
        self._count(waiter, -1)
        if waiter is self._alone:
            self._alone = None
            return
        if ticket.failed_on:
            del self._retries[waiter]
            return
        client = self._clients[name]
        lane = client.lanes[waiter.size_class]
        del (lane.late if waiter.late else lane.timely)[waiter]
        lane.body_bytes -= ticket.body_bytes
        self._requests_by_client[name] -= 1
        self._bytes_by_client[name] -= ticket.body_bytes
        if not self._requests_by_client[name]:
            del self._clients[name], self._requests_by_client[name], self._bytes_by_client[name]
            self._turns.leave(name)
        elif not lane:
            del client.lanes[waiter.size_class]
            client.turns.leave(waiter.size_class)

    def candidates(self, now: float, clearing: bool, overloaded: bool) -> Iterator[Waiter]:
        """One of each class, best first.

        `clearing` says that all who wait can be served, so that none should be left to expire.
        `overloaded` says that some will expire in any order, so the late ones go newest first.
        """
        if alone := self._alone:
            alone.late = alone.late_at < now
            yield alone
            return
        yield from islice(self._retries, _CLASSES_TRIED)
        classes = 0
        for _, _, name in self._turns.first(_CLASSES_TRIED):
            if classes >= _CLASSES_TRIED:
                return
            client = self._clients[name]
            classes += len(client.lanes)
            if len(client.lanes) == 1:
                (lane,) = client.lanes.values()
                yield self._pick(lane, 0.0, now, clearing, overloaded)[0]
                continue
            ranked = []
            for tag, order, size_class in client.turns.first(len(client.lanes)):
                waiter, rank = self._pick(client.lanes[size_class], tag, now, clearing, overloaded)
                ranked.append((rank, order, waiter))
            for _, _, waiter in sorted(ranked):
                yield waiter

    def crowder(self, by_bytes: bool, newest: Waiter, now: float, moving: bool) -> Waiter:
        """Who gives way in a full queue: a request of the client and class that fill it most.

        While the queue is `moving`, that is one that is late anyway, and otherwise the newest.
        """
        amounts = self._bytes_by_client if by_bytes else self._requests_by_client
        total = self.body_bytes if by_bytes else len(self.by_ticket)
        name = newest.ticket.client
        if not amounts:
            return next(reversed(self.by_ticket.values()))
        if 2 * amounts.get(name, 0) <= total and amounts.get(name, -1) < max(amounts.values()):
            name = max(amounts, key=amounts.__getitem__)
        lanes = self._clients[name].lanes
        own = lanes.get(newest.size_class)
        lane = max(
            lanes.values(),
            key=lambda lane: (lane.body_bytes if by_bytes else len(lane), lane is own),
        )
        lane.age(now)
        if moving and lane.late:
            return next(iter(lane.late))
        return next(reversed(lane.timely or lane.late))

    def _file(self, waiter: Waiter) -> None:
        ticket = waiter.ticket
        if ticket.failed_on:
            self._retries[waiter] = None
            return
        name = ticket.client
        if (client := self._clients.get(name)) is None:
            client = self._clients[name] = _Client()
            self._requests_by_client[name] = self._bytes_by_client[name] = 0
            self._turns.join(name)
        waiter.size_class = (int(waiter.tokens) // _SMALLEST_CLASS_TOKENS).bit_length()
        if (lane := client.lanes.get(waiter.size_class)) is None:
            lane = client.lanes[waiter.size_class] = _Lane(waiter.queued_at)
            client.turns.join(waiter.size_class)
        (lane.late if waiter.late else lane.timely)[waiter] = None
        lane.body_bytes += ticket.body_bytes
        self._requests_by_client[name] += 1
        self._bytes_by_client[name] += ticket.body_bytes

    def _pick(
        self, lane: _Lane, tag: float, now: float, clearing: bool, overloaded: bool
    ) -> tuple[Waiter, float]:
        """The lane's next request, and its rank among the client's lanes, lowest first."""
        lane.age(now)
        timely, late = next(iter(lane.timely), None), next(iter(lane.late), None)
        if late and clearing and late.expires_at - now < self._patience_seconds:
            return late, tag
        waiter = timely or (None if overloaded else late) or next(reversed(lane.late))
        if now - lane.served_at > self._patience_seconds:
            return waiter, tag
        return waiter, tag + waiter.tokens if timely else math.inf

    def _count(self, waiter: Waiter, sign: int) -> None:
        self.body_bytes += sign * waiter.ticket.body_bytes
        self.prompt_tokens += sign * waiter.ticket.prompt_tokens
        self.tokens = self.tokens + sign * waiter.tokens if self.by_ticket else 0.0
