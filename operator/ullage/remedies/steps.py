"""For each lever, the values to try, boldest first."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ullage.api.diagnosis import Diagnosis
from ullage.api.plan import Plan
from ullage.api.remediation import RemedyLever
from ullage.api.spec import LLMDeploymentSpec
from ullage.api.status import AppliedPlan, Measured
from ullage.api.units import MIB
from ullage.remedies.effects import AS_LIMIT
from ullage.vllm.allocator import CUDA_VARIABLE, VARIABLES
from ullage.vllm.command_line import CommandLine, parse_command_line
from ullage.vllm.known_flags import CLASH_WITH_EXPANDABLE_SEGMENTS

_LEAST_BATCH_TOKENS = 256
# vLLM may refuse a batch smaller than one image (2,496 tokens in Gemma 4) or one Mamba block.
_LEAST_BATCH_TOKENS_WITH_MEDIA_OR_STATES = 4096
_UTILIZATION_STEP_HUNDREDTHS = 5
_STEP_BACK_HUNDREDTHS = 2
_HIGHEST_UTILIZATION_HUNDREDTHS = 95
_MOST_OF_A_NODE = 0.9
_LEAST_CONTEXT_TOKENS = 16


@dataclass(frozen=True)
class MemoryFailure:
    """A memory failure, with all that the choice of its remedy reads."""

    spec: LLMDeploymentSpec
    running: AppliedPlan
    diagnosis: Diagnosis
    host_memory_bytes: int | None = None
    """The failed container's limit, or else its request."""
    has_default_limit: bool = False
    """Whether that limit is the namespace's, which a higher request must not exceed."""
    node_memory_bytes: int | None = None
    measured: Measured | None = None

    @property
    def plan(self) -> Plan:
        return self.running.plan

    @property
    def extras(self) -> CommandLine:
        return parse_command_line(self.spec.engine.extra_args or [], has_model=False)

    def has_used(self, lever: RemedyLever) -> bool:
        return any(remedy.lever == lever for remedy in self.running.pinned.remedies or [])


def _fewer_sequences(case: MemoryFailure, least: int) -> Iterator[str]:
    sequences = case.plan.max_num_seqs
    if not case.spec.engine.overrides.max_num_seqs and sequences > least:
        yield str(max(least, sequences // 2))


def _declared_sequences(case: MemoryFailure) -> Iterator[str]:
    return _fewer_sequences(case, case.spec.capacity.concurrent_requests or 1)


def _below_declared_sequences(case: MemoryFailure) -> Iterator[str]:
    """Only once the declaration is what stands in the way, or has been given up."""
    declared = case.spec.capacity.concurrent_requests
    if case.has_used("concurrency") or (declared and case.plan.max_num_seqs <= declared):
        yield from _fewer_sequences(case, least=1)


def _smaller_batch(case: MemoryFailure) -> Iterator[str]:
    plan, engine = case.plan, case.spec.engine
    whole_prompt_tokens = 0 if case.extras.enable_chunked_prefill else plan.max_model_len
    least = max(_LEAST_BATCH_TOKENS, plan.max_num_seqs, whole_prompt_tokens)
    if (shape := case.running.model.shape) and (shape.encoder or shape.state_layers):
        least = max(least, _LEAST_BATCH_TOKENS_WITH_MEDIA_OR_STATES)
    if not engine.overrides.max_num_batched_tokens and plan.max_num_batched_tokens > least:
        yield str(max(least, plan.max_num_batched_tokens // 2))


def _step_hundredths(case: MemoryFailure, opposite: RemedyLever) -> int:
    """A whole step back would return to the value that has already failed."""
    return _STEP_BACK_HUNDREDTHS if case.has_used(opposite) else _UTILIZATION_STEP_HUNDREDTHS


def _lower_utilization(case: MemoryFailure) -> Iterator[str]:
    overrides, figures = case.spec.engine.overrides, case.diagnosis.figures
    at_start = case.diagnosis.phase == "preflight"
    # Beside a pinned cache, utilization only sets the check at the start.
    if overrides.gpu_memory_utilization or (overrides.kv_cache_memory and not at_start):
        return
    now = round(100 * case.plan.gpu_memory_utilization)
    highest = now - 1
    if at_start and figures.free_bytes is not None and figures.total_bytes:
        # Anything above what was free would fail the same way.
        highest = min(highest, 100 * figures.free_bytes // figures.total_bytes)
    lowest = max(1, highest + 1 - _step_hundredths(case, "reserve"))
    yield from (str(hundredths / 100) for hundredths in range(lowest, highest + 1))


def _higher_utilization(case: MemoryFailure) -> Iterator[str]:
    overrides, now = case.spec.engine.overrides, round(100 * case.plan.gpu_memory_utilization)
    is_free = not (overrides.gpu_memory_utilization or overrides.kv_cache_memory)
    if is_free and not case.plan.gpu.shared:
        step = _step_hundredths(case, "gpuMemoryUtilization")
        highest = min(_HIGHEST_UTILIZATION_HUNDREDTHS, now + step)
        yield from (str(hundredths / 100) for hundredths in range(highest, now, -1))


def _eager(case: MemoryFailure) -> Iterator[str]:
    if not case.spec.engine.enforce_eager:
        yield "true"


def _expandable_segments(case: MemoryFailure) -> Iterator[str]:
    clashes = case.extras.uses(*CLASH_WITH_EXPANDABLE_SEGMENTS)
    # vLLM's own all-reduce shares buffers by a CUDA call that refuses expandable segments.
    shares_buffers = case.plan.gpu.count > 1 and not case.extras.uses("--disable-custom-all-reduce")
    is_set = any(entry.name in VARIABLES for entry in case.spec.engine.env or [])
    if not (clashes or shares_buffers or is_set):
        yield f"{CUDA_VARIABLE}=expandable_segments:True"


def _more_host_memory(case: MemoryFailure) -> Iterator[str]:
    had_bytes = case.host_memory_bytes or 0
    most_bytes = _MOST_OF_A_NODE * case.node_memory_bytes if case.node_memory_bytes else math.inf
    if (wanted_mib := int(min(2 * had_bytes, most_bytes)) // MIB) * MIB > had_bytes:
        yield f"{wanted_mib}Mi" + (AS_LIMIT if case.has_default_limit else "")


def _narrower_cache(case: MemoryFailure) -> Iterator[str]:
    if case.spec.engine.kv_cache_dtype == "auto":
        yield "fp8"


def _shorter_context(case: MemoryFailure) -> Iterator[str]:
    tokens = case.diagnosis.figures.longest_context_tokens or case.plan.max_model_len // 2
    if _LEAST_CONTEXT_TOKENS <= tokens < case.plan.max_model_len:
        yield str(tokens)


class LeverRule(NamedTuple):
    """The values to try for a lever, and the change in words."""

    values: Callable[[MemoryFailure], Iterator[str]]
    words: str
    flag: str | None = None
    """The planned flag that it moves, as a field of both the plan and engine.overrides."""


_SEQUENCES = "max-num-seqs went from {plan.max_num_seqs} to {value}"
_BATCH = "max-num-batched-tokens went from {plan.max_num_batched_tokens} to {value}"
_UTILIZATION = "gpu-memory-utilization went from {plan.gpu_memory_utilization} to {value}"
_BELOW = f"{_SEQUENCES}, below the declaration"
_INTO_RESERVE = f"{_UTILIZATION}, into the reserve"
_CONTEXT = "the context went from {plan.max_model_len} to {value} tokens"
RULE_BY_LEVER: dict[RemedyLever, LeverRule] = {
    "maxNumSeqs": LeverRule(_declared_sequences, _SEQUENCES, "max_num_seqs"),
    "concurrency": LeverRule(_below_declared_sequences, _BELOW, "max_num_seqs"),
    "maxNumBatchedTokens": LeverRule(_smaller_batch, _BATCH, "max_num_batched_tokens"),
    "gpuMemoryUtilization": LeverRule(_lower_utilization, _UTILIZATION, "gpu_memory_utilization"),
    "reserve": LeverRule(_higher_utilization, _INTO_RESERVE, "gpu_memory_utilization"),
    "enforceEager": LeverRule(_eager, "CUDA graphs were turned off"),
    "expandableSegments": LeverRule(_expandable_segments, "{value} was set"),
    "hostMemory": LeverRule(_more_host_memory, "the pod's host memory went to {value}"),
    "kvCacheDtype": LeverRule(_narrower_cache, "the cache's precision went to {value}"),
    "context": LeverRule(_shorter_context, _CONTEXT),
}
