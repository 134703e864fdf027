"""How much may wait in the queue, and for how long."""

from dataclasses import dataclass

from ullage.api.gateway import QueueSpec
from ullage.api.units import parse_duration_seconds, parse_size_bytes


@dataclass(frozen=True)
class QueueBounds:
    max_requests: int
    max_bytes: int
    max_wait_seconds: float
    wake_seconds: float | None = None
    """The longest wait of a request that is there while no replica is open."""

    @classmethod
    def declared(cls, queue: QueueSpec) -> "QueueBounds":
        return cls(
            queue.max_requests,
            parse_size_bytes(queue.max_size),
            parse_duration_seconds(queue.max_wait),
        )
