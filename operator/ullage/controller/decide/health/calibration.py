"""What a group's engines really got and how long they took to start, held against its plan."""

from collections.abc import Mapping, Sequence
from statistics import median_high

from ullage.api.conditions import ConditionType, Reason
from ullage.api.diagnosis import Figures
from ullage.api.plan import Plan
from ullage.api.status import Measured
from ullage.api.units import GIB, format_size
from ullage.controller.decide.conditions import Condition
from ullage.kube.pods import Pod
from ullage.manifests.group import ReplicaGroup
from ullage.vllm.metrics import EngineLoad

# vLLM rounds the cache to blocks, and its log to a hundredth of a GiB.
_ROUNDING_SHARE = 0.02
_ROUNDING_BYTES = GIB // 200
# Later than this, a pod's last turn to Ready was not its first.
_LONGEST_START_UP_SECONDS = 2 * 3600
# A longer wait for a node is a shortage of GPUs, not a node that boots.
_LONGEST_NODE_WAIT_SECONDS = 600


def measure(
    group: ReplicaGroup,
    updated: Sequence[Pod],
    loads: Mapping[str, EngineLoad],
    logged_starts: Mapping[str, Figures],
    before: Measured | None,
) -> Measured | None:
    """It outlives the pods, so that a model that wakes is planned for by its last run."""
    kept = before if before and before.template == group.template_digest else None
    caches = [load.cache_tokens for pod in updated if (load := loads.get(pod.name))]
    # Pods of one template differ a little, as with a cold compile cache.
    cache_tokens = min(filter(None, caches), default=kept.kv_cache_tokens if kept else None)
    start_ups = [seconds for pod in updated if (seconds := _start_up_seconds(pod)) is not None]
    start_up = median_high(start_ups) if start_ups else before and before.start_up_seconds
    if cache_tokens is None and start_up is None and not (kept or logged_starts):
        return None
    fields: dict[str, object] = {"kv_cache_tokens": cache_tokens, "start_up_seconds": start_up}
    for pod in updated:
        if logged := logged_starts.get(pod.name):
            sizes = {"weights_bytes": logged.weights_bytes, "kv_cache_bytes": logged.kv_cache_bytes}
            fields |= {"pod": pod.name, **sizes}
    fields |= {
        "predicted_kv_cache_tokens": group.plan.kv_cache_tokens or None,
        "predicted_kv_cache_bytes": group.plan.budget.kv_cache_bytes or None,
        "predicted_weights_bytes": group.plan.budget.weights_bytes or None,
    }
    return (kept or Measured(template=group.template_digest)).model_copy(update=fields)


def _start_up_seconds(pod: Pod) -> int | None:
    ready_at = pod.ready_since
    if ready_at is None or pod.restarts:
        return None
    placed_at = pod.scheduled_at or pod.created
    waited = min((placed_at - pod.created).total_seconds(), _LONGEST_NODE_WAIT_SECONDS)
    seconds = round(waited + (ready_at - placed_at).total_seconds())
    return max(1, seconds) if seconds <= _LONGEST_START_UP_SECONDS else None


def calibrated(measured: Measured | None, plan: Plan) -> Condition | None:
    if measured is None or not plan.kv_cache_tokens:
        return None
    cache_bytes = measured.kv_cache_bytes
    if cache_bytes is None and measured.kv_cache_tokens:
        cache_bytes = plan.budget.kv_cache_bytes * measured.kv_cache_tokens // plan.kv_cache_tokens
    if cache_bytes is None:
        return None
    message = (
        f"The cache is {format_size(cache_bytes)} a GPU; {format_size(plan.budget.kv_cache_bytes)} "
        f"was predicted, with a low bound of {format_size(plan.kv_cache_low_bytes)}."
    )
    if measured.weights_bytes:
        message += (
            f" The weights take {format_size(measured.weights_bytes)}; "
            f"{format_size(plan.budget.weights_bytes)} was predicted."
        )
    if cache_bytes + _ROUNDING_BYTES >= (1 - _ROUNDING_SHARE) * plan.kv_cache_low_bytes:
        return Condition.true(ConditionType.CALIBRATED, Reason.WITHIN_BOUNDS, message)
    message += (
        " A replica seats fewer requests than planned; the gateway and the autoscaler go by the "
        "measurement. If the weights differ, state them in model.weightsSize."
    )
    return Condition.problem(ConditionType.CALIBRATED, Reason.BELOW_LOW_BOUND, message)
