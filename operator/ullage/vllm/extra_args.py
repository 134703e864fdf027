"""What a user's own arguments and environment do to the plan."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ullage.api.refusal import Refusal
from ullage.api.spec import EngineSpec

_PLAIN_HTTP = "Remove it: the Service and the probes reach the engine over plain HTTP"
_ONLY_TENSOR_PARALLEL = "Remove it: a replica is one pod with tensor parallelism (gpu.count)"
_ADVICE_BY_OWNED_FLAG = {
    "--max-model-len": "Set context.maxTokens instead",
    "--max-num-seqs": "Pin it with engine.overrides.maxNumSeqs",
    "--max-num-batched-tokens": "Pin it with engine.overrides.maxNumBatchedTokens",
    "--gpu-memory-utilization": "Pin it with engine.overrides.gpuMemoryUtilization",
    "--device-memory-utilization": "Pin it with engine.overrides.gpuMemoryUtilization",
    "--kv-cache-memory-bytes": "Pin it with engine.overrides.kvCacheMemory",
    "--num-gpu-blocks-override": "Pin the cache with engine.overrides.kvCacheMemory",
    "--tensor-parallel-size": "Set gpu.count instead",
    "--pipeline-parallel-size": _ONLY_TENSOR_PARALLEL,
    "--data-parallel-size": _ONLY_TENSOR_PARALLEL,
    "--prefill-context-parallel-size": _ONLY_TENSOR_PARALLEL,
    "--nnodes": _ONLY_TENSOR_PARALLEL,
    "--cpu-offload-gb": "Set engine.cpuOffload instead, which the budget counts",
    "--dtype": "Set model.dtype instead",
    "--quantization": "Set model.quantization instead",
    "--kv-cache-dtype": "Set engine.kvCacheDtype instead",
    **dict.fromkeys(("--enforce-eager", "--no-enforce-eager"), "Set engine.enforceEager instead"),
    "--model": "Set model.id or model.pvc instead",
    "--revision": "Set model.revision instead",
    "--served-model-name": "Set model.servedName instead",
    **dict.fromkeys(
        ("--trust-remote-code", "--no-trust-remote-code"), "Set model.trustRemoteCode instead"
    ),
    "--hf-token": "Keep the token in a Secret and set model.tokenSecretRef",
    "--shutdown-timeout": "Set rollout.drainTimeout instead",
    "--config": "A config file could change planned flags unseen; list its flags one by one",
    "--disable-log-stats": "Remove it: scaling and status read the engine's metrics",
    **dict.fromkeys(
        ("--host", "--port", "--uds", "--headless", "--grpc", "--ssl-keyfile", "--ssl-certfile"),
        _PLAIN_HTTP,
    ),
}
_RAISES_CONTEXT_LIMIT = ("--hf-overrides", "--hf-config-path", "--rope-scaling")
_ALLOWS_LONG_CONTEXT = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"
_UNCOUNTED_FLAGS = (
    *_RAISES_CONTEXT_LIMIT,
    "--attention-backend",
    "--attention-config",
    "--compilation-config",
    "--cuda-graph-sizes",
    "--cudagraph-capture-sizes",
    "--decode-context-parallel-size",
    "--device-ids",
    "--diffusion-config",
    "--disable-extensible-kv-cache",
    "--disable-hybrid-kv-cache-manager",
    "--disable-sliding-window",
    "--enable-dbo",
    "--enable-eplb",
    "--enable-expert-parallel",
    "--enable-lora",
    "--kv-cache-dtype-skip-layers",
    "--kv-transfer-config",
    "--max-cudagraph-capture-size",
    "--mm-ipc-gpu-memory-gb",
    "--model-impl",
    "--no-enable-extensible-kv-cache",
    "--offload-group-size",
    "--optimization-level",
    "--performance-mode",
    "--quantization-config",
    "--spec-method",
    "--spec-model",
    "--speculative-config",
)
_WHOLE_PROMPT_FLAGS = ("--no-enable-chunked-prefill", "--disable-chunked-prefill")
_UNCOUNTED_VARIABLES = (
    _ALLOWS_LONG_CONTEXT,
    "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT",
    "CUDA_VISIBLE_DEVICES",
    "VLLM_ATTENTION_BACKEND",
    "VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS",
    "VLLM_USE_V1",
    "VLLM_USE_V2_MODEL_RUNNER",
)
_LONG_BY_SHORT = {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-dp": "--data-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
    "-dcp": "--decode-context-parallel-size",
    "-dc": "--diffusion-config",
    "-ep": "--enable-expert-parallel",
    "-sc": "--speculative-config",
    "-cc": "--compilation-config",
    "-ac": "--attention-config",
}
# argparse lets the value follow a one-letter flag directly, as in -O3 and -qfp8.
_LONG_BY_LETTER = {"-q": "--quantization", "-O": "--optimization-level", "-n": "--nnodes"}
_FLAG_NAME = re.compile(r"--?[A-Za-z][A-Za-z0-9_-]*")


@dataclass(frozen=True)
class ExtraEffects:
    block_tokens: int | None = None
    chunked_prefill: bool = True
    may_raise_context_limit: bool = False
    uncounted: tuple[str, ...] = ()
    """Flags and variables that change GPU memory by an amount that the budget leaves out."""


@dataclass(frozen=True)
class _Flag:
    written: str
    name: str
    value: str

    def among(self, flags: Iterable[str]) -> str | None:
        return _completed(self.name, flags)


def check_extra_args(engine: EngineSpec) -> ExtraEffects:
    """Refuses flags that Ullage sets. Messages leave values out, since one may be a key."""
    arguments = engine.extra_args or []
    flags = list(_read_flags(arguments))
    for flag in flags:
        _refuse_if_owned(flag)
    _refuse_if_malformed(arguments)

    variables = {variable.name for variable in engine.env or []}
    uncounted = {known for flag in flags if (known := flag.among(_UNCOUNTED_FLAGS))}
    uncounted |= variables.intersection(_UNCOUNTED_VARIABLES)
    block_sizes = [_block_tokens(flag) for flag in flags if flag.among(["--block-size"])]
    return ExtraEffects(
        block_tokens=block_sizes[-1] if block_sizes else None,
        chunked_prefill=not any(flag.among(_WHOLE_PROMPT_FLAGS) for flag in flags),
        may_raise_context_limit=bool(uncounted & {*_RAISES_CONTEXT_LIMIT, _ALLOWS_LONG_CONTEXT}),
        uncounted=tuple(sorted(uncounted)),
    )


def _read_flags(arguments: list[str]) -> Iterator[_Flag]:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if not (match := _FLAG_NAME.match(argument.lstrip())):
            continue
        yield _Flag(match[0], _long_name(match[0]), argument.partition("=")[2] or following)


def _long_name(written: str) -> str:
    if written.startswith("--"):
        return written.replace("_", "-")
    if short := _completed(written, _LONG_BY_SHORT):
        return _LONG_BY_SHORT[short]
    return _LONG_BY_LETTER.get(written[:2], written)


def _completed(prefix: str, flags: Iterable[str]) -> str | None:
    """The flag that argparse would take this for, as it accepts any prefix."""
    return min((flag for flag in flags if flag.startswith(prefix)), key=len, default=None)


def _refuse_if_owned(flag: _Flag) -> None:
    if owned := flag.among(_ADVICE_BY_OWNED_FLAG):
        meaning = "" if flag.written == owned else f" ({owned})"
        raise Refusal(
            "PlannedFlagInExtraArgs",
            f"engine.extraArgs holds {flag.written[:60]}{meaning}, which Ullage decides. "
            f"{_ADVICE_BY_OWNED_FLAG[owned]}.",
        )


def _refuse_if_malformed(arguments: list[str]) -> None:
    for index, argument in enumerate(arguments):
        is_stray_value = index == 0 and not _FLAG_NAME.match(argument)
        if is_stray_value or argument == "--" or re.match(r"--[\w.-]+\s", argument):
            raise Refusal(
                "InvalidExtraArgs",
                f"engine.extraArgs[{index}] is not one flag. No shell splits these entries: "
                "write --flag=value, or the flag and its value as two entries.",
            )


def _block_tokens(flag: _Flag) -> int:
    if not re.fullmatch("[1-9][0-9]{0,4}", flag.value):
        raise Refusal(
            "InvalidExtraArgs", "--block-size in engine.extraArgs needs a number, such as 32."
        )
    return int(flag.value)
