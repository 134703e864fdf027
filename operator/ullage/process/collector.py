"""Python's cycle collector, set for a service that holds many objects."""

import gc

# Its work leaves few cycles, and the default of 700 would walk all that it holds again and again.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def collect_seldom() -> None:
    """Call it once the imports are done."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
