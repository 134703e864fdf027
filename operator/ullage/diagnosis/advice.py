"""For a GPU that ran out of memory: the cause in words, and the remedies in order."""

from dataclasses import dataclass

from ullage.api.diagnosis import Phase
from ullage.api.remediation import RemedyLever
from ullage.api.units import format_size
from ullage.diagnosis.batch import Stage
from ullage.diagnosis.frames import Activity
from ullage.diagnosis.run import LoggedError, Run
from ullage.vllm.allocator import CUDA_VARIABLE

_FIRST_MINOR_READING_EITHER_NAME = 17


@dataclass(frozen=True)
class Fix:
    """One thing to try, and the lever with which the operator can do it."""

    text: str
    lever: RemedyLever | None = None


FEWER_TOKENS = Fix(
    "Halve --max-num-batched-tokens: activations grow with the tokens of one step.",
    "maxNumBatchedTokens",
)
EAGER = Fix(
    "Add --enforce-eager, which frees the CUDA graphs' memory and slows decoding.", "enforceEager"
)
BIGGER_GPU = Fix("Use a GPU with more memory, or more GPUs with --tensor-parallel-size.")
BELOW_CONCURRENCY = Fix("Accept fewer concurrent requests than were declared.", "concurrency")
_LOWER_UTILIZATION = Fix(
    "Lower --gpu-memory-utilization by 0.05, which leaves more memory outside the KV cache.",
    "gpuMemoryUtilization",
)
FREE_THE_GPU = Fix("Find the other process with nvidia-smi, and stop it or move it.")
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


def fewer_sequences(oom: LoggedError) -> Fix:
    had = int(oom.figures.get("sequences", 0))
    change = "Halve --max-num-seqs"
    if had > 1:
        change = f"Lower --max-num-seqs from {had} to {had // 2}"
    return Fix(f"{change}: the sampler's memory grows with it.", "maxNumSeqs")


def describe_oom(phase: Phase, stage: Stage | None, oom: LoggedError) -> str:
    allocation = oom.allocation
    requested, free, total = map(allocation.size_bytes, ("requested", "free", "total"))
    text = f"The GPU ran out of memory {_WHEN[phase]}"
    text += f", in {stage}" if stage else ""
    if requested is not None:
        text += f": it needed {format_size(requested)} more"
        if free is not None and total:
            text += f", with {format_size(free)} of {format_size(total)} free"
    text += "."
    if allocation.other_process:
        text += f" Other processes held about {format_size(allocation.others_bytes)}."
    if allocation.fragmentation:
        unallocated = format_size(allocation.unallocated_bytes or 0)
        text += f" PyTorch held {unallocated} unused, in pieces too small for it (fragmentation)."
    return text


def advise_on_oom(phase: Phase, stage: Stage | None, oom: LoggedError, run: Run) -> list[Fix]:
    advice = _by_phase(phase, stage, oom)
    if oom.allocation.fragmentation:
        # At start-up the sizes are the likelier cause, and the unused memory a side effect.
        place = 0 if phase in ("runtime", "training", "unknown") else 1
        advice.insert(place, _expandable_segments(phase, oom, run))
    if oom.allocation.other_process:
        smaller_share = [_LOWER_UTILIZATION] if _LOWER_UTILIZATION in advice else []
        advice = list(dict.fromkeys([FREE_THE_GPU, *smaller_share, *advice]))
    return advice


def _by_phase(phase: Phase, stage: Stage | None, oom: LoggedError) -> list[Fix]:
    activities, sequences = oom.stack.keys(), fewer_sequences(oom)
    media = [_FEWER_MEDIA] if Activity.ENCODING_MEDIA in activities else []
    logprobs = [_NO_PROMPT_LOGPROBS] if Activity.PROMPT_LOGPROBS in activities else []
    # Profiling comes before the cache exists, so utilization has no part in it.
    profile = [*media, FEWER_TOKENS, sequences, _QUANTIZED, BIGGER_GPU]
    warmup = [_LOWER_UTILIZATION, FEWER_TOKENS, sequences]
    if Activity.ESTIMATING_GRAPHS in activities:
        profile = [sequences, EAGER, BIGGER_GPU]
    if activities & {Activity.DUMMY_SAMPLING, Activity.SAMPLING}:
        profile = [sequences, FEWER_TOKENS, BELOW_CONCURRENCY, BIGGER_GPU]
        warmup = [sequences, _LOWER_UTILIZATION, BELOW_CONCURRENCY]
    runtime = {
        "prefill": [*logprobs, *media, FEWER_TOKENS, _LOWER_UTILIZATION],
        "decode": [sequences, _LOWER_UTILIZATION, BELOW_CONCURRENCY],
        None: [_LOWER_UTILIZATION, FEWER_TOKENS, sequences],
    }
    in_optimizer = Activity.OPTIMIZING in activities
    advice: dict[Phase, list[Fix]] = {
        "preflight": [Fix("Check with nvidia-smi what fills the GPU, and free it.")],
        "weights": [BIGGER_GPU, _QUANTIZED],
        "profile": profile,
        "kv_cache": [_LOWER_UTILIZATION, Fix("Lower --kv-cache-memory-bytes, if it is set.")],
        "graph_capture": [_LOWER_UTILIZATION, EAGER, sequences],
        "warmup": warmup,
        "runtime": runtime[stage],
        "training": [_SMALLER_STATE, *_TRAINING] if in_optimizer else [*_TRAINING, _SMALLER_STATE],
    }
    return advice.get(phase, [_WHOLE_LOG])


def _expandable_segments(phase: Phase, oom: LoggedError, run: Run) -> Fix:
    """Under the name in PyTorch's message, unless this PyTorch is known to ignore that one."""
    minor = run.figures.get("minor", _FIRST_MINOR_READING_EITHER_NAME)
    named = oom.allocation.variable if minor >= _FIRST_MINOR_READING_EITHER_NAME else None
    caveat = "" if phase == "training" else " Over several GPUs, add --disable-custom-all-reduce."
    return Fix(
        f"Set {named or CUDA_VARIABLE}=expandable_segments:True, so that PyTorch can join its "
        f"unused pieces.{caveat}",
        "expandableSegments",
    )
