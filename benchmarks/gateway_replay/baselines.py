"""What stands in front of vLLM elsewhere."""

from collections import Counter
from statistics import fmean

from ullage.admission.bounds import QueueBounds
from ullage.admission.ticket import AdmissionRequest, Shed
from ullage.simulation.service import RoundRobin
from ullage.vllm.metrics import EngineLoad

_SATURATED_WAITING = 5
_SATURATED_OCCUPANCY = 0.8


class LeastRequests(RoundRobin):
    def __init__(self) -> None:
        super().__init__()
        self._in_flight: Counter[str] = Counter()

    def finish(self, request: AdmissionRequest, now: float, completed: bool) -> None:
        if request.replica:
            self._in_flight[request.replica] -= 1

    def _choose(self) -> str:
        name = min(self._in_turn(), key=self._in_flight.__getitem__)
        self._in_flight[name] += 1
        return name


class SaturationGate(LeastRequests):
    """llm-d's: holds requests, first come first served, while the mean pod is saturated."""

    def __init__(self, bounds: QueueBounds, poll_seconds: float) -> None:
        super().__init__()
        self._bounds = bounds
        self._poll_seconds = poll_seconds
        self._queued_bytes = 0

    def offer(self, request: AdmissionRequest, now: float) -> None:
        super().offer(request, now)
        self._queued_bytes += request.body_bytes

    def decide(self, now: float) -> list[AdmissionRequest]:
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

    def _dequeue(self) -> AdmissionRequest:
        request = super()._dequeue()
        self._queued_bytes -= request.body_bytes
        return request


def _saturation(load: EngineLoad) -> float:
    return max(load.waiting_requests / _SATURATED_WAITING, load.kv_occupancy / _SATURATED_OCCUPANCY)
