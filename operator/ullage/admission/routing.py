"""Which replicas could serve a request, and which of them is best."""

from collections.abc import Sequence

from ullage.admission.replica import Replica
from ullage.admission.ticket import Ticket

# A replica that holds the whole prompt is preferred until it is this much fuller than another.
_AFFINITY = 0.5
# A second of prompts ahead in the engine weighs as much as this share of the cache.
_BACKLOG_WEIGHT = 0.5


def able(replicas: Sequence[Replica], ticket: Ticket) -> Sequence[Replica]:
    """Where none is large enough, the largest: its engine gives the verdict."""
    context = max(ticket.needed_context_tokens, ticket.prompt_tokens // ticket.sequences + 1)
    context = min(context, max(replica.max_model_len for replica in replicas))
    replicas = [replica for replica in replicas if replica.max_model_len >= context]
    cache = min(ticket.prompt_tokens, max(replica.ledger.cache_tokens for replica in replicas))
    replicas = [replica for replica in replicas if replica.ledger.cache_tokens >= cache]
    # When all have failed it, the one that did so longest ago has had most time to recover.
    for failed in reversed(ticket.failed_on):
        replicas = [replica for replica in replicas if replica.name != failed] or replicas
    return replicas


def best_first(replicas: Sequence[Replica], ticket: Ticket, now: float) -> Sequence[Replica]:
    """Equals stay in the order given."""
    if len(replicas) < 2:
        return replicas

    def burden(replica: Replica) -> float:
        load = replica.fullness() + _BACKLOG_WEIGHT * replica.prefill.backlog_seconds(now)
        if not ticket.prefix:
            return load
        held_share = replica.prefixes.attracting_tokens(ticket) / max(1, ticket.prompt_tokens)
        return load - _AFFINITY * held_share

    return sorted(replicas, key=burden)
