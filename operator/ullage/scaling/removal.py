"""Which replicas go when the count falls."""

from ullage.scaling.signals import Phase, ReplicaState, Signals

_PHASES = (Phase.UNSCHEDULABLE, Phase.FAILING, Phase.LOADING, Phase.SERVING)


def removal_order(signals: Signals) -> list[str]:
    """Those that serve nobody go first, then the least busy. Of equals, the youngest."""
    return [replica.name for replica in sorted(signals.replicas, key=_removal_key)]


def _removal_key(replica: ReplicaState) -> tuple[int, float, float, str]:
    # One that cannot be read may be the busiest.
    busyness = float("inf")
    if load := replica.load:
        requests = load.running_requests + load.waiting_requests
        busyness = load.kv_occupancy + requests / max(1, replica.capacity.max_num_seqs)
    return _PHASES.index(replica.phase), busyness, replica.age_seconds, replica.name
