"""What a ramp needs of the server under test, whether that is a URL or a deployment."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from ullage.loadtest.analysis.server_stats import ServerSample
from ullage.loadtest.results import ServerInfo


@dataclass(frozen=True)
class ServerUnderTest:
    root_url: str
    """Without /v1."""
    info: ServerInfo
    scrape: Callable[[], Awaitable[ServerSample]]
    """Never raises, and takes a few seconds at most."""
    notes: Sequence[str] = ()
    open_files_per_user: int = 1
