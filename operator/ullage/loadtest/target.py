"""What a ramp needs of the server under test, whether that is a URL or a deployment."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ullage.loadtest.records import Subject


@dataclass(frozen=True)
class GpuUse:
    used_bytes: int
    free_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class Readings:
    """One look at the server. Pages are by replica, so that a counter's restart can be told."""

    engine_pages: Mapping[str, str] = field(default_factory=dict)
    gateway_pages: Mapping[str, str] = field(default_factory=dict)
    gpus: Sequence[GpuUse] = ()
    ooms: Counter[str] | None = None
    """By phase, since the test began. None where nobody can tell."""
    gaps: Sequence[str] = ()
    """What could not be read, why, and the fix."""


@dataclass(frozen=True)
class Target:
    base_urls: Sequence[str]
    """Each ends in /v1. Users are spread over them."""
    subject: Subject
    read: Callable[[], Awaitable[Readings]]
    """Never raises, and takes a few seconds at most."""
    tokenize_url: str | None = None
    """vLLM's /tokenize, where `base_urls` may not offer it."""
    notes: Sequence[str] = ()
    open_files_per_user: int = 1
