"""What the engines of the current template really got, and how long they took to start."""

from collections.abc import Sequence
from statistics import median_high

from ullage.api.plan import Plan
from ullage.api.status import Measured
from ullage.controller.observation import Observation
from ullage.kube.pods import Pod

# Later than this, a pod's last turn to Ready was not its first.
_LONGEST_START_UP_SECONDS = 2 * 3600
# A longer wait for a node is a shortage of GPUs, not a node that boots.
_LONGEST_NODE_WAIT_SECONDS = 600


def measure(
    seen: Observation, updated: Sequence[Pod], template_digest: str, plan: Plan | None
) -> Measured | None:
    """It outlives the pods, so that a model that wakes is planned for by its last run."""
    before = seen.status.measured
    kept = before if before and before.template == template_digest else None
    caches = [load.cache_tokens for pod in updated if (load := seen.loads.get(pod.name))]
    # Pods of one template differ a little, as with a cold compile cache.
    cache_tokens = min(filter(None, caches), default=kept.kv_cache_tokens if kept else None)
    start_ups = [seconds for pod in updated if (seconds := _start_up_seconds(pod)) is not None]
    start_up = median_high(start_ups) if start_ups else before and before.start_up_seconds
    if cache_tokens is None and start_up is None and not (kept or seen.start_ups):
        return None
    fields: dict[str, object] = {"kv_cache_tokens": cache_tokens, "start_up_seconds": start_up}
    for pod in updated:
        if logged := seen.start_ups.get(pod.name):
            sizes = {"weights_bytes": logged.weights_bytes, "kv_cache_bytes": logged.kv_cache_bytes}
            fields |= {"pod": pod.name, **sizes}
    if plan:
        fields |= {
            "predicted_kv_cache_tokens": plan.kv_cache_tokens or None,
            "predicted_kv_cache_bytes": plan.budget.kv_cache_bytes or None,
            "predicted_weights_bytes": plan.budget.weights_bytes or None,
        }
    return (kept or Measured(template=template_digest)).model_copy(update=fields)


def _start_up_seconds(pod: Pod) -> int | None:
    ready_at = pod.ready_since
    if ready_at is None or pod.restarts:
        return None
    placed_at = pod.scheduled_at or pod.created
    waited = min((placed_at - pod.created).total_seconds(), _LONGEST_NODE_WAIT_SECONDS)
    seconds = round(waited + (ready_at - placed_at).total_seconds())
    return max(1, seconds) if seconds <= _LONGEST_START_UP_SECONDS else None
