"""Polling with a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

from testbed.errors import TestbedError

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.03


class WaitTimeout(TestbedError):
    """What was awaited did not happen in time."""


def wait_until(
    description: str,
    probe: Callable[[], T | None],
    timeout_seconds: float = 60,
    interval_seconds: float = 0.25,
) -> T:
    """Return the probe's first truthy result.

    A failed assertion or a missing key means "not yet", so a probe can index into a status that
    is still empty. The last such failure goes into the timeout's message. The pauses begin short,
    and grow to `interval_seconds`.
    """
    began = time.monotonic()
    while True:
        try:
            if result := probe():
                return result
            last_seen = repr(result)
        except (AssertionError, LookupError) as error:
            last_seen = f"{type(error).__name__}: {error}"
        if (waited_seconds := time.monotonic() - began) >= timeout_seconds:
            raise WaitTimeout(
                f"Gave up after {timeout_seconds:g} s waiting for: {description}. "
                f"Last seen: {last_seen}"
            )
        time.sleep(min(interval_seconds, max(_FIRST_PAUSE_SECONDS, waited_seconds / 8)))
