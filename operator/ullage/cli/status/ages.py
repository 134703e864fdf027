"""Ages and durations, written as kubectl writes them."""

from datetime import datetime


def span(seconds: float) -> str:
    """Never negative, which clock skew between machines could make it."""
    for unit, unit_seconds in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds:.0f}{unit}"
    return f"{max(0, seconds):.0f}s"


def age(time: datetime, now: datetime) -> str:
    return span((now - time).total_seconds())
