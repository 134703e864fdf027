"""Failures whose message states the cause: vLLM's memory checks, host memory and the rest."""

import math
from dataclasses import dataclass

from ullage.api.diagnosis import Phase
from ullage.diagnosis.advice import (
    BELOW_CONCURRENCY,
    BIGGER_GPU,
    EAGER,
    FEWER_TOKENS,
    FREE_THE_GPU,
    Fix,
    fewer_sequences,
)
from ullage.diagnosis.faults import Fault
from ullage.diagnosis.run import LoggedError, Run

_OWN_CONTEXT_GIB = 0.6
_OWN_CONTEXT_AND_NCCL_GIB = 2.5
_MUCH_OF_A_GPU = 0.25
_MOST_RUNTIME_GIB = 6
"""What smaller batches could give back to the cache, at the very most."""


@dataclass(frozen=True)
class Explanation:
    """A failure's phase and cause, and its fixes, best first."""

    phase: Phase
    cause: str
    advice: list[Fix]
    other_process: bool | None = False


_MORE_HOST_MEMORY = Fix("Double the container's memory limit and request.", "hostMemory")
_LESS_HOST_USE = Fix(
    "Lower what vLLM keeps in host memory: --swap-space, --cpu-offload-gb, --mm-processor-cache-gb."
)
HOST_OOM = Explanation(
    "host_memory",
    "The host's memory ran out, not the GPU's.",
    [_MORE_HOST_MEMORY, _LESS_HOST_USE],
)
_KILLED = Explanation(
    "host_memory",
    "The process got SIGKILL, most likely from the kernel for lack of host memory. The "
    "container's OOMKilled status or dmesg confirms it.",
    HOST_OOM.advice,
)
_RAISE_UTILIZATION = Fix(
    "Raise --gpu-memory-utilization, which gives up some of the reserve.", "reserve"
)

_NOT_MEMORY = {
    Fault.SHARED_MEMORY: (
        "/dev/shm, through which the engine's processes talk, is too small.",
        "Mount an emptyDir with medium: Memory at /dev/shm, or give Docker --shm-size.",
    ),
    Fault.MODEL_ACCESS: (
        "The hub refused the model: it is gated, private or misspelt.",
        "Check the model's id, accept its licence, and give a token (HF_TOKEN, or "
        "model.tokenSecretRef).",
    ),
    Fault.MODEL_FILES: (
        "The model's files could not be fetched or read.",
        "Check the model's id or path, the way to the hub, and the token if the model is gated.",
    ),
    Fault.PARALLEL_SIZE: (
        "The parallel size does not suit the model or the GPUs.",
        "Choose a --tensor-parallel-size that divides the attention heads and that the pod has "
        "GPUs for.",
    ),
    Fault.MODEL_LENGTH: (
        "The context asked for is longer than the model's own limit.",
        "Lower --max-model-len to the model's limit.",
    ),
    Fault.PRECISION: (
        "This GPU does not support the model's dtype or quantization.",
        "Use --dtype float16, another checkpoint, or a newer GPU.",
    ),
    Fault.OLD_DRIVER: (
        "The node's driver is too old for the image's CUDA.",
        "Upgrade the driver: from vLLM 0.20 the official image has CUDA 13, which needs 580 or "
        "newer. Or use an image built for an older CUDA, or, on a data-centre GPU, set "
        "VLLM_ENABLE_CUDA_COMPATIBILITY=1.",
    ),
    Fault.DRIVER: (
        "The GPU or its driver is missing, faulty or does not match the image's CUDA.",
        "Run nvidia-smi in the pod. If it is missing, set podTemplate.runtimeClassName, usually "
        "to nvidia. Else use an image built for that driver and GPU, or repair the node.",
    ),
    Fault.SERVICE_LINK: (
        "Kubernetes set VLLM_PORT to a URL, because a Service is named vllm.",
        "Set enableServiceLinks: false on the pod, or rename the Service.",
    ),
    Fault.ARGUMENTS: (
        "vLLM refused its command line.",
        "Check the flags against this version's `vllm serve --help`.",
    ),
    Fault.ARCHITECTURE: (
        "This vLLM cannot load the model's architecture as it is set up.",
        "Use a newer vLLM, or --trust-remote-code if the model needs it and you trust it.",
    ),
    Fault.DISK: ("A disk or /dev/shm is full.", "Enlarge the model cache's volume, or /dev/shm."),
    Fault.KERNEL: (
        "A GPU kernel failed. That is a bug or a faulty GPU, not a lack of memory.",
        "Try another vLLM version or attention backend, and look for Xid errors on the node.",
    ),
    Fault.NETWORK: (
        "The engine's processes could not open a port or reach each other.",
        "Check for a port in use and a small /dev/shm. NCCL_DEBUG=INFO tells more.",
    ),
    Fault.ALL_REDUCE: (
        "vLLM's own all-reduce could not share memory between the GPUs.",
        "Add --disable-custom-all-reduce, or turn expandable_segments off if it is set.",
    ),
    Fault.KERNELS_FOLDER: (
        "FlashInfer writes into its own package, and the engine does not run as root.",
        "Use vLLM 0.27 or newer, or mount an emptyDir at the flashinfer_cubin/cubins/flashinfer "
        "folder that the log names.",
    ),
    Fault.FILE_ACCESS: (
        "The engine may not read or write a file.",
        "Open the path in the log to the engine's user (2000, group 0, under Ullage), or mount an "
        "emptyDir there. NFS and many other shared volumes ignore fsGroup.",
    ),
}


def explain(error: LoggedError, run: Run) -> Explanation:
    """For any fault but a GPU OOM."""
    fault = error.fault
    if fault in _NOT_MEMORY:
        cause, fix = _NOT_MEMORY[fault]
        return Explanation("not_memory", cause, [Fix(fix)])
    if fault in (Fault.EXCEPTION, Fault.UNEXPLAINED):
        name = error.lines[0].partition(":")[0]
        read = [Fix(f"Read the first {name} in the log; the errors after it follow from it.")]
        if fault is Fault.EXCEPTION:
            return Explanation("not_memory", f"The engine raised {name}, not about memory.", read)
        return Explanation("unknown", f"The log shows {name}, but not why.", read)
    if fault in (Fault.HOST_OOM, Fault.KILLED):
        return HOST_OOM if fault is Fault.HOST_OOM else _KILLED
    if fault is Fault.TOO_LITTLE_FREE:
        return _too_little_free(error.figures)
    if fault is Fault.PROFILE_DISTURBED:
        return _disturbed_profile(error.figures)
    if fault is Fault.TOO_FEW_STATES:
        return _too_few_states(error.figures)
    return _small_cache(error, run.figures | error.figures)


def _too_little_free(figures: dict[str, float]) -> Explanation:
    cause = "Less memory was free at the start than --gpu-memory-utilization asks for"
    free, total = figures.get("free"), figures.get("total")
    if free is None or not total:
        lower = Fix("Lower --gpu-memory-utilization.", "gpuMemoryUtilization")
        return Explanation("preflight", f"{cause}.", [lower, FREE_THE_GPU], None)
    used = total - free
    cause += f": {free:g} of {total:g} GiB."
    highest = math.floor(100 * free / total) / 100
    lower = Fix(
        f"Lower --gpu-memory-utilization to {highest:.2f} or less, if the model fits in "
        f"{free:g} GiB.",
        "gpuMemoryUtilization",
    )
    is_one_of_several = figures.get("device", 0) > 0
    if used <= (_OWN_CONTEXT_AND_NCCL_GIB if is_one_of_several else _OWN_CONTEXT_GIB):
        cause += " The engine's own CUDA context and NCCL buffers can account for the rest."
        return Explanation("preflight", cause, [lower])
    if used <= min(_OWN_CONTEXT_AND_NCCL_GIB, _MUCH_OF_A_GPU * total):
        return Explanation("preflight", cause, [lower], None)
    cause += f" Another process holds most of the other {used:.2f} GiB."
    return Explanation("preflight", cause, [FREE_THE_GPU, *([lower] if highest > 0 else [])], True)


def _disturbed_profile(figures: dict[str, float]) -> Explanation:
    grew = figures.get("after", 0) > figures.get("before", 0)
    cause = (
        "Another process freed GPU memory while vLLM measured its own use."
        if grew
        else "vLLM could not measure its own use: free memory did not fall as the model ran."
    )
    advice = [
        Fix("Start engines that share a GPU one after the other."),
        Fix("Set --kv-cache-memory-bytes, which skips the measurement."),
    ]
    return Explanation("profile", cause, advice, grew or None)


def _too_few_states(figures: dict[str, float]) -> Explanation:
    most = f" to {figures['states']:.0f} or less" if "states" in figures else ""
    return Explanation(
        "graph_capture",
        "The cache holds fewer Mamba states than --max-num-seqs, and CUDA graphs need one each.",
        [
            Fix(f"Lower --max-num-seqs{most}.", "maxNumSeqs"),
            EAGER,
            _RAISE_UTILIZATION,
            BELOW_CONCURRENCY,
        ],
    )


def _small_cache(error: LoggedError, figures: dict[str, float]) -> Explanation:
    cache, needed, longest = figures.get("cache"), figures.get("requested"), figures.get("longest")
    leaner = [FEWER_TOKENS, fewer_sequences(error), EAGER]
    if (needed or 0) - (cache or 0) > _MOST_RUNTIME_GIB:
        leaner = []
    if error.fault is Fault.NO_CACHE:
        cause = "The weights and the engine's peak left no memory for the KV cache"
        cause += f": {-cache:g} GiB short." if cache and cache < 0 else "."
        return Explanation("kv_cache", cause, [_RAISE_UTILIZATION, *leaner, BIGGER_GPU])
    cause = "The KV cache cannot hold one request of the full context"
    cause += f": it needs {needed:g} GiB and has {cache:g}." if needed and cache else "."
    limit = f" to {longest:.0f} or less" if longest else ""
    advice = [
        *leaner[:2],
        _RAISE_UTILIZATION,
        Fix("Set --kv-cache-dtype fp8, which doubles the cache's tokens.", "kvCacheDtype"),
        Fix(f"Lower --max-model-len{limit}.", "context"),
        BIGGER_GPU,
    ]
    return Explanation("kv_cache", cause, advice)
