"""A failure's cause in words, and its remedies in order."""

import math
import re
from typing import NamedTuple

from ullage.api.diagnosis import Phase
from ullage.api.remediation import RemedyLever
from ullage.api.units import format_size
from ullage.diagnosis.faults import Fault
from ullage.diagnosis.frames import Activity, Stage
from ullage.diagnosis.parser import LoggedError, Run
from ullage.vllm.allocator import CUDA_VARIABLE

_FIRST_MINOR_READING_EITHER_NAME = 17
_OWN_CONTEXT_GIB = 0.6
_OWN_CONTEXT_AND_NCCL_GIB = 2.5
_MUCH_OF_A_GPU = 0.25
_MOST_RUNTIME_GIB = 6
"""What smaller batches could give back to the cache, at the very most."""


class Fix(NamedTuple):
    """One thing to try, and the lever with which the operator can do it."""

    text: str
    lever: RemedyLever | None = None


class Explanation(NamedTuple):
    """A failure's phase and cause, and its fixes, best first."""

    phase: Phase
    cause: str
    advice: list[Fix]
    other_process: bool | None = False
    stage: Stage | None = None


_FEWER_TOKENS = Fix(
    "Halve --max-num-batched-tokens: activations grow with the tokens of one step.",
    "maxNumBatchedTokens",
)
_EAGER = Fix(
    "Add --enforce-eager, which frees the CUDA graphs' memory and slows decoding.", "enforceEager"
)
_BIGGER_GPU = Fix("Use a GPU with more memory, or more GPUs with --tensor-parallel-size.")
_BELOW_CONCURRENCY = Fix("Accept fewer concurrent requests than were declared.", "concurrency")
_LOWER_UTILIZATION = Fix(
    "Lower --gpu-memory-utilization by 0.05, which leaves more memory outside the KV cache.",
    "gpuMemoryUtilization",
)
_FREE_THE_GPU = Fix("Find the other process with nvidia-smi, and stop it or move it.")
_QUANTIZED = Fix("Serve a quantized checkpoint (FP8, AWQ or GPTQ), or a smaller model.")
_FEWER_MEDIA = Fix("Allow fewer or smaller images a request with --limit-mm-per-prompt.")
_NO_PROMPT_LOGPROBS = Fix(
    "Keep prompt_logprobs and echo off long prompts: they take tokens x vocabulary x 4 bytes."
)
_WHOLE_LOG = Fix("Diagnose the whole log: the frames above the error name the phase.")
_TRAINING = [
    Fix("Halve the micro-batch, or shorten the sequences."),
    Fix("Double the gradient accumulation steps, which keeps the effective batch."),
    Fix("Turn on gradient checkpointing, which recomputes activations."),
]
_SMALLER_STATE = Fix(
    "Shrink the optimizer's state, which no batch size changes: an 8-bit optimizer, sharding "
    "(FSDP, ZeRO) or LoRA."
)
_RAISE_UTILIZATION = Fix(
    "Raise --gpu-memory-utilization, which gives up some of the reserve.", "reserve"
)
_MORE_HOST_MEMORY = Fix("Double the container's memory limit and request.", "hostMemory")
_LESS_HOST_USE = Fix(
    "Lower what vLLM keeps in host memory: --swap-space, --cpu-offload-gb, --mm-processor-cache-gb."
)
HOST_OOM = Explanation("host_memory", Fault.HOST_OOM.cause, [_MORE_HOST_MEMORY, _LESS_HOST_USE])

_WHEN: dict[Phase, str] = {
    "preflight": "as the engine opened it, before any weights",
    "weights": "while loading the weights",
    "profile": "in the trial run that measures the engine's peak",
    "kv_cache": "while allocating the KV cache, which was sized larger than what was free",
    "graph_capture": "while capturing CUDA graphs, after the KV cache had taken its share",
    "warmup": "while warming up, after the KV cache had taken its share",
    "runtime": "while serving",
    "training": "in a training step",
    "unknown": "at a point that the log does not show",
}


def explain_oom(phase: Phase, stage: Stage | None, oom: LoggedError, run: Run) -> Explanation:
    allocation, advice = oom.allocation, _advice_by_phase(phase, stage, oom)
    requested, free, total = map(allocation.size_bytes, ("requested", "free", "total"))
    cause = f"{oom.fault.cause} {_WHEN[phase]}"
    cause += f", in {stage}" if stage else ""
    if requested is not None:
        cause += f": it needed {format_size(requested)} more"
        if free is not None and total:
            cause += f", with {format_size(free)} of {format_size(total)} free"
    cause += "."
    if allocation.fragmentation:
        # At start-up the sizes are the likelier cause, and the unused memory a side effect.
        place = 0 if phase in ("runtime", "training", "unknown") else 1
        advice.insert(place, _expandable_segments(phase, oom, run))
    if allocation.other_process:
        cause += f" Other processes held about {format_size(allocation.others_bytes)}."
        smaller_share = [_LOWER_UTILIZATION] if _LOWER_UTILIZATION in advice else []
        advice = list(dict.fromkeys([_FREE_THE_GPU, *smaller_share, *advice]))
    if allocation.fragmentation:
        unallocated = format_size(allocation.unallocated_bytes or 0)
        cause += f" PyTorch held {unallocated} unused, in pieces too small for it (fragmentation)."
    return Explanation(phase, cause, advice, allocation.other_process, stage)


def _advice_by_phase(phase: Phase, stage: Stage | None, oom: LoggedError) -> list[Fix]:
    activities, sequences = oom.stack.keys(), _fewer_sequences(oom)
    media = [_FEWER_MEDIA] if Activity.ENCODING_MEDIA in activities else []
    logprobs = [_NO_PROMPT_LOGPROBS] if Activity.PROMPT_LOGPROBS in activities else []
    # Profiling comes before the cache exists, so utilization has no part in it.
    profile = [*media, _FEWER_TOKENS, sequences, _QUANTIZED, _BIGGER_GPU]
    warmup = [_LOWER_UTILIZATION, _FEWER_TOKENS, sequences]
    if Activity.ESTIMATING_GRAPHS in activities:
        profile = [sequences, _EAGER, _BIGGER_GPU]
    if activities & {Activity.DUMMY_SAMPLING, Activity.SAMPLING}:
        profile = [sequences, _FEWER_TOKENS, _BELOW_CONCURRENCY, _BIGGER_GPU]
        warmup = [sequences, _LOWER_UTILIZATION, _BELOW_CONCURRENCY]
    runtime = {
        "prefill": [*logprobs, *media, _FEWER_TOKENS, _LOWER_UTILIZATION],
        "decode": [sequences, _LOWER_UTILIZATION, _BELOW_CONCURRENCY],
        None: [_LOWER_UTILIZATION, _FEWER_TOKENS, sequences],
    }
    in_optimizer = Activity.OPTIMIZING in activities
    advice: dict[Phase, list[Fix]] = {
        "preflight": [Fix("Check with nvidia-smi what fills the GPU, and free it.")],
        "weights": [_BIGGER_GPU, _QUANTIZED],
        "profile": profile,
        "kv_cache": [_LOWER_UTILIZATION, Fix("Lower --kv-cache-memory-bytes, if it is set.")],
        "graph_capture": [_LOWER_UTILIZATION, _EAGER, sequences],
        "warmup": warmup,
        "runtime": runtime[stage],
        "training": [_SMALLER_STATE, *_TRAINING] if in_optimizer else [*_TRAINING, _SMALLER_STATE],
    }
    return advice.get(phase, [_WHOLE_LOG])


def _expandable_segments(phase: Phase, oom: LoggedError, run: Run) -> Fix:
    """Under the name in PyTorch's message, unless this PyTorch is known to ignore that one."""
    minor = run.figures.get("minor", _FIRST_MINOR_READING_EITHER_NAME)
    named = re.search("PYTORCH_(?:CUDA_|HIP_)?ALLOC_CONF", oom.allocation.text)
    variable = named[0] if named and minor >= _FIRST_MINOR_READING_EITHER_NAME else CUDA_VARIABLE
    caveat = "" if phase == "training" else " Over several GPUs, add --disable-custom-all-reduce."
    text = f"Set {variable}=expandable_segments:True, so that PyTorch can join its unused pieces."
    return Fix(text + caveat, "expandableSegments")


def _fewer_sequences(oom: LoggedError) -> Fix:
    had = int(oom.figures.get("sequences", 0))
    change = f"Lower --max-num-seqs from {had} to {had // 2}" if had > 1 else "Halve --max-num-seqs"
    return Fix(f"{change}: the sampler's memory grows with it.", "maxNumSeqs")


def explain(error: LoggedError, run: Run) -> Explanation:
    """For any fault but a GPU OOM."""
    fault = error.fault
    if fault.fix:
        return Explanation("not_memory", fault.cause, [Fix(fault.fix)])
    if fault in (Fault.EXCEPTION, Fault.UNEXPLAINED):
        name = error.lines[0].partition(":")[0]
        read = Fix(f"Read the first {name} in the log; the errors after it follow from it.")
        phase: Phase = "not_memory" if fault is Fault.EXCEPTION else "unknown"
        return Explanation(phase, fault.cause.format(name=name), [read])
    if fault in (Fault.HOST_OOM, Fault.KILLED):
        return HOST_OOM._replace(cause=fault.cause)
    if fault is Fault.TOO_LITTLE_FREE:
        return _too_little_free(fault.cause, error.figures)
    if fault is Fault.PROFILE_DISTURBED:
        return _disturbed_profile(fault.cause, error.figures)
    if fault is Fault.TOO_FEW_STATES:
        most = f" to {error.figures['states']:.0f} or less" if "states" in error.figures else ""
        fewer = Fix(f"Lower --max-num-seqs{most}.", "maxNumSeqs")
        advice = [fewer, _EAGER, _RAISE_UTILIZATION, _BELOW_CONCURRENCY]
        return Explanation("graph_capture", fault.cause, advice)
    return _small_cache(error, run.figures | error.figures)


def _too_little_free(cause: str, figures: dict[str, float]) -> Explanation:
    free, total = figures.get("free"), figures.get("total")
    if free is None or not total:
        lower = Fix("Lower --gpu-memory-utilization.", "gpuMemoryUtilization")
        return Explanation("preflight", f"{cause}.", [lower, _FREE_THE_GPU], None)
    used = total - free
    cause += f": {free:g} of {total:g} GiB."
    highest = math.floor(100 * free / total) / 100
    limit = f"to {highest:.2f} or less, if the model fits in {free:g} GiB"
    lower = Fix(f"Lower --gpu-memory-utilization {limit}.", "gpuMemoryUtilization")
    is_one_of_several = figures.get("device", 0) > 0
    if used <= (_OWN_CONTEXT_AND_NCCL_GIB if is_one_of_several else _OWN_CONTEXT_GIB):
        cause += " The engine's own CUDA context and NCCL buffers can account for the rest."
        return Explanation("preflight", cause, [lower])
    if used <= min(_OWN_CONTEXT_AND_NCCL_GIB, _MUCH_OF_A_GPU * total):
        return Explanation("preflight", cause, [lower], None)
    cause += f" Another process holds most of the other {used:.2f} GiB."
    return Explanation("preflight", cause, [_FREE_THE_GPU, *([lower] if highest > 0 else [])], True)


def _disturbed_profile(cause: str, figures: dict[str, float]) -> Explanation:
    advice = [
        Fix("Start engines that share a GPU one after the other."),
        Fix("Set --kv-cache-memory-bytes, which skips the measurement."),
    ]
    if grew := figures.get("after", 0) > figures.get("before", 0):
        cause = "Another process freed GPU memory while vLLM measured its own use."
    return Explanation("profile", cause, advice, grew or None)


def _small_cache(error: LoggedError, figures: dict[str, float]) -> Explanation:
    cache, needed, longest = figures.get("cache"), figures.get("requested"), figures.get("longest")
    cause, leaner = error.fault.cause, [_FEWER_TOKENS, _fewer_sequences(error), _EAGER]
    if (needed or 0) - (cache or 0) > _MOST_RUNTIME_GIB:
        leaner = []
    if error.fault is Fault.NO_CACHE:
        cause += f": {-cache:g} GiB short." if cache and cache < 0 else "."
        return Explanation("kv_cache", cause, [_RAISE_UTILIZATION, *leaner, _BIGGER_GPU])
    cause += f": it needs {needed:g} GiB and has {cache:g}." if needed and cache else "."
    limit = f" to {longest:.0f} or less" if longest else ""
    advice = [
        *leaner[:2],
        _RAISE_UTILIZATION,
        Fix("Set --kv-cache-dtype fp8, which doubles the cache's tokens.", "kvCacheDtype"),
        Fix(f"Lower --max-model-len{limit}.", "context"),
        _BIGGER_GPU,
    ]
    return Explanation("kv_cache", cause, advice)
