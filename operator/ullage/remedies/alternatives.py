"""What the user can change in the spec once Ullage can do no more."""

from collections.abc import Iterator

from ullage.api.diagnosis import Diagnosis
from ullage.api.remediation import RemedyLever
from ullage.api.spec import LLMDeploymentSpec

_OVERRIDES_BY_LEVER: dict[RemedyLever, tuple[str, ...]] = {
    "maxNumSeqs": ("maxNumSeqs",),
    "maxNumBatchedTokens": ("maxNumBatchedTokens",),
    "gpuMemoryUtilization": ("gpuMemoryUtilization", "kvCacheMemory"),
    "reserve": ("gpuMemoryUtilization", "kvCacheMemory"),
}


def spec_choices(spec: LLMDeploymentSpec, diagnosis: Diagnosis) -> str:
    """The diagnosis speaks of vLLM's flags, most of which a spec cannot set directly."""
    return f"In the spec, you can {'; or '.join(_choices(spec, diagnosis))}."


def _choices(spec: LLMDeploymentSpec, diagnosis: Diagnosis) -> Iterator[str]:
    if diagnosis.phase == "host_memory":
        yield "raise the memory in podTemplate.resources, on nodes that have it"
        return
    if diagnosis.phase == "profile" and not diagnosis.levers:
        yield "skip the measurement with engine.overrides.kvCacheMemory"
        return
    pinned = spec.engine.overrides.to_json()
    in_the_way = (name for lever in diagnosis.levers for name in _OVERRIDES_BY_LEVER.get(lever, ()))
    for name in dict.fromkeys(in_the_way):
        if name in pinned:
            yield f"change or remove engine.overrides.{name}"
    if diagnosis.phase != "weights":
        if spec.capacity.concurrent_requests:
            yield "lower capacity.concurrentRequests"
        yield "lower context.maxTokens"
    yield "take more or larger GPUs with gpu.count or gpu.products"
