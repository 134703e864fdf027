"""The controller's state, for metrics and reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReplicaSnapshot:
    active_requests: int
    booked_tokens: int
    """The cache that this gateway's requests hold, and the output still expected of them."""
    cache_tokens: int | None
    open: bool


@dataclass(frozen=True)
class AdmissionSnapshot:
    queued_requests: int
    queued_bytes: int
    queued_prompt_tokens: int
    active_requests: int
    replicas: dict[str, ReplicaSnapshot]
