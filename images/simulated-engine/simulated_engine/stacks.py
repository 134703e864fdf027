"""Where in vLLM each piece of work happens, as the frames that a traceback would show."""

from dataclasses import dataclass

from simulated_engine.settings import Release

Stack = tuple[tuple[str, str], ...]
"""A file under vllm/ and a function for each frame, outermost first."""


def _frames(file: str, *functions: str) -> Stack:
    return tuple((f"{file}.py", function) for function in functions)


def _core(*functions: str) -> Stack:
    return _frames("v1/engine/core", "run_engine_core", *functions)


def _worker(*functions: str) -> Stack:
    return _frames("v1/worker/gpu_worker", *functions)


WAITING_FOR_CORE = (
    *_frames("v1/engine/async_llm", "from_vllm_config", "__init__"),
    *_frames("v1/engine/utils", "launch_core_engines", "wait_for_engine_startup"),
)
READING_OUTPUT = (
    *_frames("v1/engine/async_llm", "output_handler"),
    *_frames("v1/engine/core_client", "get_output_async"),
)
_FORWARD = (
    *_frames("model_executor/models/llama", "forward"),
    *_frames("model_executor/layers/linear", "forward"),
)
_EXECUTOR = _core("__init__") + _frames("v1/executor/uniproc_executor", "_init_executor")
_CACHES = _core("__init__", "_initialize_kv_caches")
_RPC = _frames("v1/executor/uniproc_executor", "collective_rpc")
_WARM_UP = _CACHES + _RPC + _worker("compile_or_warm_up_model")
_STEP = _core("run_busy_loop", "_process_engine_step", "step") + _RPC


@dataclass(frozen=True)
class Stacks:
    preflight: Stack
    weights: Stack
    profile_forward: Stack
    profile_sampler: Stack
    cache_check: Stack
    cache_tensors: Stack
    graphs: Stack
    warm_up: Stack
    forward: Stack
    sampler: Stack


def has_newer_runner(release: Release) -> bool:
    return release >= (0, 33)


def stacks_of(release: Release) -> Stacks:
    newer = has_newer_runner(release)

    def runner(*functions: str) -> Stack:
        file = "v1/worker/gpu/model_runner" if newer else "v1/worker/gpu_model_runner"
        return _frames(file, *functions)

    if newer:
        sample = _frames("v1/worker/gpu/sample/sampler", "__call__", "sample")
        warm_up = _frames("v1/worker/gpu/warmup", "warmup_kernels") + _worker("sample_tokens")
        warm_up += runner("sample_tokens", "sample")
    else:
        sample = _frames("v1/sample/sampler", "forward", "sample")
        warm_up = runner("_dummy_sampler_run")
    profile = _CACHES + _RPC + _worker("determine_available_memory") + runner("profile_run")
    loader = _frames("model_executor/model_loader/base_loader", "load_model")
    loader += _frames("model_executor/layers/linear", "__init__", "create_weights")
    planning = "kv_cache_planning" if release >= (0, 33) else "kv_cache_utils"
    cache_check = _frames(f"v1/core/{planning}", "get_kv_cache_configs")
    cache_tensors = _worker("initialize_from_config") + runner("initialize_kv_cache")
    return Stacks(
        preflight=_EXECUTOR + _worker("init_device") + _frames("v1/worker/utils", "request_memory"),
        weights=_EXECUTOR + _worker("load_model") + runner("load_model") + loader,
        profile_forward=profile + runner("_dummy_run") + _FORWARD,
        profile_sampler=profile + runner("_dummy_sampler_run") + sample,
        cache_check=_CACHES + cache_check,
        cache_tensors=_CACHES + _RPC + cache_tensors,
        graphs=_WARM_UP + runner("capture_model") + _FORWARD,
        warm_up=_WARM_UP + warm_up + sample,
        forward=_STEP + _worker("execute_model") + runner("execute_model") + _FORWARD,
        sampler=_STEP + _worker("sample_tokens") + runner("sample_tokens") + sample,
    )
