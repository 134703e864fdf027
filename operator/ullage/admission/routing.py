"""Which replicas could serve a request, and which of them is best."""

from collections.abc import Sequence

from ullage.admission.replica import TrackedReplica
from ullage.admission.ticket import AdmissionRequest

# A replica that holds the whole prompt is preferred until it is this much fuller than another.
_AFFINITY = 0.5
# A second of prompts ahead in the engine weighs as much as this share of the cache.
_BACKLOG_WEIGHT = 0.5


def eligible(
    replicas: Sequence[TrackedReplica], request: AdmissionRequest
) -> Sequence[TrackedReplica]:
    """Where none is large enough, the largest: its engine gives the verdict."""
    context = max(request.needed_context_tokens, request.prompt_tokens // request.sequences + 1)
    context = min(context, max(replica.max_model_len for replica in replicas))
    replicas = [replica for replica in replicas if replica.max_model_len >= context]
    cache = min(request.prompt_tokens, max(replica.ledger.cache_tokens for replica in replicas))
    replicas = [replica for replica in replicas if replica.ledger.cache_tokens >= cache]
    # When all have failed it, the one that did so longest ago has had most time to recover.
    for failed in reversed(request.failed_on):
        replicas = [replica for replica in replicas if replica.name != failed] or replicas
    return replicas


def best_first(
    replicas: Sequence[TrackedReplica], request: AdmissionRequest, now: float
) -> Sequence[TrackedReplica]:
    """Equals stay in the order given."""
    if len(replicas) < 2:
        return replicas

    def score(replica: TrackedReplica) -> float:
        load = replica.fullness() + _BACKLOG_WEIGHT * replica.prefill.backlog_seconds(now)
        if not request.prefix:
            return load
        held_share = replica.prefixes.affinity_tokens(request) / max(1, request.prompt_tokens)
        return load - _AFFINITY * held_share

    return sorted(replicas, key=score)
