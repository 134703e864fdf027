"""kopf watches the LLMDeployments and handles signals.

Its handlers only wake the reconcile: they are edge-triggered, and its timers would add a finalizer.
"""

import itertools
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

import kopf

from ullage.api.base import Json
from ullage.api.resource import GROUP, PLURAL, VERSION

_CONNECT_SECONDS = 10
_PAGE_ITEMS = 100


class _EndlessBackoff:
    """At the end of its default list, after a minute of errors, kopf would end the process."""

    def __iter__(self) -> Iterator[float]:
        return itertools.chain((1, 1, 2, 3), itertools.repeat(5))


async def listen(
    namespace: str | None,
    watch_seconds: int,
    hear: Callable[[Json], None],
    stop: Callable[[], None],
) -> None:
    """Gives `hear` the metadata of each LLMDeployment that changes, until SIGTERM.

    `stop` must end the caller's tasks: kopf takes all newer ones for its own, and waits for them.
    """
    # It would log every wake-up.
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    def log_in(**kwargs: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_via_client(**kwargs)

    @kopf.on.event(GROUP, VERSION, PLURAL, registry=registry)
    async def changed(event: kopf.RawEvent, **_: Any) -> None:
        hear(dict(event["object"]["metadata"]))

    @kopf.on.cleanup(registry=registry)
    async def clean_up(**_: Any) -> None:
        stop()

    await kopf.operator(
        registry=registry,
        settings=_settings(watch_seconds),
        standalone=True,
        clusterwide=namespace is None,
        namespaces=[namespace] if namespace else [],
    )


def _settings(watch_seconds: int) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    # Scanning would need the right to watch every namespace and CRD.
    settings.scanning.disabled = True
    settings.networking.error_backoffs = _EndlessBackoff()
    settings.networking.request_timeout = 30
    settings.networking.connect_timeout = _CONNECT_SECONDS
    settings.watching.chunk_size = _PAGE_ITEMS
    settings.watching.server_timeout = watch_seconds
    settings.watching.client_timeout = 1.5 * watch_seconds
    # When both expire at once, kopf's retry swallows this one, and its next event ends the process.
    settings.watching.inactivity_timeout = math.inf
    # Each object's worker would otherwise keep its last body for five seconds.
    settings.queueing.idle_timeout = 0.1
    return settings
