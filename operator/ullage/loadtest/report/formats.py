"""Figures as text. A missing one stays None, and only zero reads as zero."""

import math
from typing import TypeGuard

from ullage.api.units import GIB, format_size

NOT_MEASURED = "not measured"


def is_known(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def count(value: float | None) -> str | None:
    return f"{value:,.0f}" if is_known(value) else None


def number(value: float | None) -> str | None:
    """About three digits."""
    if not is_known(value):
        return None
    decimals = sum(abs(value) < limit for limit in (99.95, 9.995, 0.0995)) if value else 0
    return "<0.001" if 0 < value < 0.001 else f"{value:,.{decimals}f}"


def percent(share: float | None) -> str | None:
    if not is_known(share):
        return None
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def size(size_bytes: int | None) -> str | None:
    return None if size_bytes is None else format_size(size_bytes)


def gib(size_bytes: int | None) -> str | None:
    return None if size_bytes is None else number(size_bytes / GIB)
