"""Figures as text. A missing one stays None, and only zero reads as zero."""

import math

from ullage.api.units import GIB, format_size

NOT_MEASURED = "not measured"


def is_known(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def count(value: float | None, unit: str = "") -> str | None:
    return f"{value:,.0f} {unit}".rstrip() if is_known(value) else None


def number(value: float | None, unit: str = "") -> str | None:
    """About three digits."""
    if value is None or not is_known(value):
        return None
    if 0 < value < 0.001:
        return f"<0.001 {unit}".rstrip()
    decimals = sum(abs(value) < limit for limit in (99.95, 9.995, 0.0995)) if value else 0
    return f"{value:,.{decimals}f} {unit}".rstrip()


def percent(share: float | None) -> str | None:
    if share is None or not is_known(share):
        return None
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def size(size_bytes: int | None) -> str | None:
    return None if size_bytes is None else format_size(size_bytes)


def gib(size_bytes: int | None) -> str | None:
    return None if size_bytes is None else number(size_bytes / GIB)
