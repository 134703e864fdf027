"""The request lengths that the gateways saw, and the typicalTokens that they suggest."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import accumulate

from ullage.api.gateway_report import GatewayReport
from ullage.api.status import ContextSeen
from ullage.api.units import divide_up
from ullage.manifests.group import ReplicaGroup

_FEWEST_REQUESTS = 20
_BETWEEN_WRITES = timedelta(minutes=1)
_ROUND_TO_TOKENS = 64


def context_lengths(
    group: ReplicaGroup,
    gateways: Mapping[str, GatewayReport],
    before: ContextSeen | None,
    now: datetime,
) -> ContextSeen | None:
    """The last figures stand until there are new ones, since a new gateway pod starts with none."""
    counts = Counter[int]()
    for report in gateways.values():
        counts += Counter(report.context_counts)
    requests = counts.total()
    if requests < _FEWEST_REQUESTS or (before and now - before.time < _BETWEEN_WRITES):
        return before

    longest_tokens = group.settings.context.max_tokens
    lengths = sorted(counts)
    at_most = list(accumulate(counts[length] for length in lengths))
    median, p95 = (
        max(1, min(longest_tokens, lengths[bisect_left(at_most, share * requests)]))
        for share in (0.5, 0.95)
    )
    # The cache holds the sum of its requests, so the mean decides how many fit.
    mean = sum(length * count for length, count in counts.items()) // requests
    suggested = _ROUND_TO_TOKENS * divide_up(max(median, min(mean, p95)), _ROUND_TO_TOKENS)
    fresh = ContextSeen(
        time=now.replace(microsecond=0),
        requests=requests,
        median_tokens=median,
        p95_tokens=p95,
        suggested_typical_tokens=min(longest_tokens, suggested),
    )
    return before if before and _figures(before) == _figures(fresh) else fresh


def _figures(context: ContextSeen) -> tuple[int, int, int]:
    return (context.median_tokens, context.p95_tokens, context.suggested_typical_tokens)
