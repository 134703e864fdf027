"""What stands in front of the engines when there is no gateway."""

import math
from collections import deque

from ullage.admission.ticket import AdmissionRequest
from ullage.vllm.metrics import EngineLoad


class RoundRobin:
    """A Service: every request goes at once to the next replica. Baselines build on it."""

    def __init__(self) -> None:
        self._loads: dict[str, EngineLoad] = {}
        self._queue: deque[tuple[AdmissionRequest, float]] = deque()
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

    def offer(self, request: AdmissionRequest, now: float) -> None:
        self._queue.append((request, now))

    def first_token(self, request: AdmissionRequest, now: float) -> None:
        pass

    def finish(self, request: AdmissionRequest, now: float, completed: bool) -> None:
        pass

    def decide(self, now: float) -> list[AdmissionRequest]:
        sent = []
        while self._queue and self._is_open():
            request = self._dequeue()
            request.replica = self._choose()
            sent.append(request)
        return sent

    def next_deadline(self) -> float | None:
        return None

    def poll_seconds(self) -> float:
        return math.inf

    def _is_open(self) -> bool:
        return bool(self._loads)

    def _dequeue(self) -> AdmissionRequest:
        return self._queue.popleft()[0]

    def _choose(self) -> str:
        return self._in_turn()[0]

    def _in_turn(self) -> list[str]:
        names = list(self._loads)
        self._turn = (self._turn + 1) % len(names)
        return names[self._turn :] + names[: self._turn]
