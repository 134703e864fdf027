"""What stands in front of vLLM elsewhere."""

import math
from collections import Counter, deque
from statistics import fmean

from ullage.admission.gate import QueueBounds
from ullage.admission.ticket import Shed, Ticket
from ullage.vllm.metrics import EngineLoad

_SATURATED_WAITING = 5
_SATURATED_OCCUPANCY = 0.8


class RoundRobin:
    """A Service: every request goes at once to the next replica."""

    def __init__(self) -> None:
        self._loads: dict[str, EngineLoad] = {}
        self._in_flight: Counter[str] = Counter()
        self._queue: deque[tuple[Ticket, float]] = deque()
        self._turn = 0

    def report(
        self,
        replica: str,
        load: EngineLoad,
        asked_at: float,
        now: float,
        max_model_len: int | None = None,
    ) -> None:
        self._loads[replica] = load

    def close(self, replica: str) -> None:
        self._loads.pop(replica, None)

    def offer(self, ticket: Ticket, now: float) -> None:
        self._queue.append((ticket, now))

    def first_token(self, ticket: Ticket, now: float) -> None:
        pass

    def finish(self, ticket: Ticket, now: float, completed: bool) -> None:
        if ticket.replica:
            self._in_flight[ticket.replica] -= 1

    def decide(self, now: float) -> list[Ticket]:
        sent = []
        while self._queue and self._is_open():
            ticket = self._dequeue()
            ticket.replica = self._choose()
            self._in_flight[ticket.replica] += 1
            sent.append(ticket)
        return sent

    def next_deadline(self) -> float | None:
        return None

    def poll_seconds(self) -> float:
        return math.inf

    def _is_open(self) -> bool:
        return bool(self._loads)

    def _dequeue(self) -> Ticket:
        return self._queue.popleft()[0]

    def _choose(self) -> str:
        return self._in_turn()[0]

    def _in_turn(self) -> list[str]:
        names = list(self._loads)
        self._turn = (self._turn + 1) % len(names)
        return names[self._turn :] + names[: self._turn]


class LeastRequests(RoundRobin):
    def _choose(self) -> str:
        return min(self._in_turn(), key=self._in_flight.__getitem__)


class SaturationGate(LeastRequests):
    """llm-d's: holds requests, first come first served, while the mean pod is saturated."""

    def __init__(self, bounds: QueueBounds, poll_seconds: float) -> None:
        super().__init__()
        self._bounds = bounds
        self._poll_seconds = poll_seconds
        self._queued_bytes = 0

    def offer(self, ticket: Ticket, now: float) -> None:
        super().offer(ticket, now)
        self._queued_bytes += ticket.body_bytes

    def decide(self, now: float) -> list[Ticket]:
        decided = super().decide(now)
        while (deadline := self.next_deadline()) is not None and deadline <= now:
            decided.append(self._dequeue())
            decided[-1].shed = Shed.QUEUE_TIMEOUT
        while reason := self._exceeded_bound():
            newest, _ = self._queue.pop()
            self._queued_bytes -= newest.body_bytes
            newest.shed = reason
            decided.append(newest)
        return decided

    def next_deadline(self) -> float | None:
        return self._queue[0][1] + self._bounds.max_wait_seconds if self._queue else None

    def poll_seconds(self) -> float:
        return self._poll_seconds

    def _exceeded_bound(self) -> Shed | None:
        if len(self._queue) > self._bounds.max_requests:
            return Shed.QUEUE_FULL
        return Shed.QUEUE_BYTES if self._queued_bytes > self._bounds.max_bytes else None

    def _is_open(self) -> bool:
        return bool(self._loads) and fmean(map(_saturation, self._loads.values())) < 1

    def _dequeue(self) -> Ticket:
        ticket = super()._dequeue()
        self._queued_bytes -= ticket.body_bytes
        return ticket


def _saturation(load: EngineLoad) -> float:
    return max(load.waiting_requests / _SATURATED_WAITING, load.kv_occupancy / _SATURATED_OCCUPANCY)
