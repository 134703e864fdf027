"""More or less of the same traffic, over the same time."""

import random
from collections.abc import Sequence
from dataclasses import replace

from ullage.simulation.request import Request

_MOST_DELAY_SECONDS = 1.0


def at_rate(requests: Sequence[Request], factor: float, seed: int) -> list[Request]:
    """Leaves requests out or repeats them. Squeezing time would hurry every burst and pause too.

    A repeat comes a little later and from other users, so it shares no prefix with its original.
    """
    draws = random.Random(seed)
    made = []
    for request in requests:
        copies = int(factor) + (draws.random() < factor % 1)
        made += [request][:copies]
        made += [
            replace(
                request,
                arrival_seconds=request.arrival_seconds + draws.uniform(0, _MOST_DELAY_SECONDS),
                prefix=tuple(hash((copy, block)) for block in request.prefix),
            )
            for copy in range(1, copies)
        ]
    return sorted(made, key=lambda request: request.arrival_seconds)
