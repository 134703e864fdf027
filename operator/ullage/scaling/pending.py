"""When pods that find no node mean that there are no GPUs left."""

import math
from dataclasses import dataclass

from ullage.scaling.signals import Phase, Signals

# Long enough for a node autoscaler to have seen the whole shortfall.
_PENDING_SECONDS = 120.0
# One that has just delivered a node late is slow, and not at its limit.
_NEXT_NODE_SECONDS = 600.0


@dataclass(frozen=True)
class PendingPods:
    """Pods that have waited long for a node, and when such a pod last got one."""

    overdue: frozenset[str] = frozenset()
    node_came_at: float = -math.inf


def update_pending(before: PendingPods, signals: Signals) -> PendingPods:
    waiting = [each for each in signals.replicas if each.phase is Phase.UNSCHEDULABLE]
    overdue = frozenset(each.name for each in waiting if each.age_seconds >= _PENDING_SECONDS)
    placed = any(each.name in before.overdue - overdue for each in signals.replicas)
    return PendingPods(overdue, signals.now.timestamp() if placed else before.node_came_at)


def placed_if_out_of_gpus(pending: PendingPods, signals: Signals) -> int | None:
    if not pending.overdue or signals.now.timestamp() - pending.node_came_at < _NEXT_NODE_SECONDS:
        return None
    return len(signals.replicas) - signals.count(Phase.UNSCHEDULABLE)
