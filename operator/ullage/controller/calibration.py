"""Holds the plan against what the engine really got."""

from ullage.api.plan import Plan
from ullage.api.status import Measured
from ullage.api.units import GIB, format_size
from ullage.controller.findings import CALIBRATED, Finding

# vLLM rounds the cache to blocks, and its log to a hundredth of a GiB.
_ROUNDING_SHARE = 0.02
_ROUNDING_BYTES = GIB // 200


def calibration(measured: Measured | None, plan: Plan) -> Finding | None:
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
        return Finding(CALIBRATED, "True", "WithinBounds", message)
    message += (
        " A replica seats fewer requests than planned; the gateway and the autoscaler go by the "
        "measurement. If the weights differ, state them in model.weightsSize."
    )
    return Finding.problem(CALIBRATED, "BelowLowBound", message)
