"""What the engine was doing, by a traceback's frames or by the step that it dumps as it dies."""

import re
from collections.abc import Iterator
from enum import Enum
from typing import Literal


class Activity(Enum):
    """Each lists the functions that show it, without their leading underscores."""

    OPENING_DEVICE = "init_device init_worker_distributed_environment mem_get_info"
    LOADING = """load_model load_weights create_weights process_weights_after_loading
        initialize_model make_layers weight_loader from_pretrained load_pretrained_model"""
    BUILDING_LAYERS = ""  # As a rule while loading, but a few are built on first use.
    PROFILING = """profile_run determine_available_memory determine_num_available_blocks
        profile_num_available_blocks"""
    ESTIMATING_GRAPHS = "profile_cudagraph_memory init_minimal_kv_cache_for_profiling"
    ALLOCATING_CACHE = """initialize_kv_cache initialize_kv_cache_tensors allocate_kv_cache
        allocate_kv_cache_tensors init_cache_engine init_kv_cache allocate_gpu_cache
        extend_kv_cache"""
    ALLOCATING_SWAP = "allocate_cpu_cache cpu_cache"
    CAPTURING = "capture_model capture_cudagraphs capture_begin capture_end warmup_and_capture"
    WARMING_UP = """kernel_warmup warmup_kernels deep_gemm_warmup flashinfer_autotune
        run_kv_cache_sizing_warmup run_mixed_prefill_decode_warmup run_context_prefill_warmup"""
    WARMING_UP_OR_CAPTURING = "compile_or_warm_up_model warm_up_model"
    DUMMY_SAMPLING = "dummy_sampler_run dummy_pooler_run dummy_pooler_run_task"
    SAMPLING = "sample apply_sampling_params apply_top_k_top_p gumbel_sample"
    STARTING = """initialize_kv_caches initialize_from_config initialize_cache dummy_run
        from_engine_args from_vllm_config create_engine_config wait_for_engine_startup"""
    RUNNING_MODEL = "execute_model sample_tokens execute_model_async"  # Start-up runs it too.
    AWAITING_CALLS = "worker_busy_loop"
    SERVING = """run_busy_loop process_engine_step step_with_batch_queue engine_step step_async
        run_engine_loop run_engine execute_dummy_batch start_worker_execution_loop wake_up
        execute_model_with_error_logging execute_model_ray create_chat_completion
        create_completion"""
    PREFILL = """forward_prefill compute_prefill_context chunk_gated_delta_rule
        mamba_chunk_scan_combined context_attention_fwd"""
    DECODE = "forward_decode"
    PROMPT_LOGPROBS = """get_prompt_logprobs_dict compute_prompt_logprobs
        compute_prompt_logprobs_with_chunking"""
    ENCODING_MEDIA = "execute_mm_encoder embed_multimodal get_multimodal_embeddings"
    TRAINING = """backward engine_run_backward run_backward training_step compute_loss
        inner_training_loop train_step train_one_epoch train_epoch train_batch update_policy
        update_actor train fit train_loop training_loop run_training_epoch run_training_batch"""
    OPTIMIZING = """optimizer_step multi_tensor_adam multi_tensor_adamw single_tensor_adam
        single_tensor_adamw init_group"""
    CLEANING_UP = "shutdown del__"


Stack = dict[Activity, str]
"""A traceback, reduced to each activity in it, with the innermost frame that shows it."""
Stage = Literal["prefill", "decode"]

_ACTIVITY_BY_FUNCTION = {name: each for each in Activity for name in each.value.split()}
# Functions whose names say little without their file, as `file:function`.
_ACTIVITY_BY_PLACE = {
    re.compile(r"/model_loader/|:prepare_\w+_for_marlin$"): Activity.LOADING,
    re.compile(r"/model_executor/(?:layers|models)/.*:__init__$"): Activity.BUILDING_LAYERS,
    re.compile(r"/gpu_worker:initialize_from_config$"): Activity.ALLOCATING_CACHE,
    re.compile(r"/(?:model_runner|cudagraph_utils):capture$"): Activity.CAPTURING,
    re.compile(r"/engine/(?:core|llm_engine):step$|/entrypoints/llm:generate$"): Activity.SERVING,
    re.compile(r"/torch/optim/"): Activity.OPTIMIZING,
}

NEEDLES = (
    *(", in ", ".py in ", "│", "self.", "ing method "),
    *(".backward(", "optimizer.step(", "dummy_", "cuda.graph("),
)
# As Python, IPython and Rich print a frame. A web page may have curled the quotes.
_FRAME = re.compile(r'\.py(?:(?:["”], line |:)[0-9]{1,6},?)? in (?:[A-Za-z]{1,40}\.)?(\w{1,60})')
_PATH = re.compile(r'(?:File "[\w./+-]{1,150}|[a-z_0-9]{0,32})$', re.ASCII)
_LONGEST_PATH = 156
# A line of source names the next frame, which a shortened report may have lost.
# So does a worker's report of the call that failed.
_CALL = re.compile(r"\.(\w{1,60})(?:\(| = )|(?:executing|processing) method '?(\w{1,60})")
_ACTIVITY_BY_SOURCE = {
    "optimizer.step(": Activity.OPTIMIZING,
    "dummy_metadata": Activity.DUMMY_SAMPLING,
    "torch.cuda.graph(": Activity.CAPTURING,
}
# IPython and Rich number the lines around the one that failed, and point at that one.
_NEARBY_SOURCE = re.compile(r"[ >│]{2,12}[0-9]{1,6} ")

DUMP = "Dumping scheduler output"
_SCHEDULED = re.compile(r"\bnum_scheduled_tokens=\{([^{}]*+)\}")
_COUNT = re.compile(r": ([0-9]{1,9})(?:,|$)")
_MOST_DECODED_TOKENS = 16
"""A decode step takes one token a request, and a few more with speculation."""


def is_frame(line: str) -> bool:
    return bool(_FRAME.search(line))


def read_frames(line: str) -> Iterator[tuple[Activity, str]]:
    for frame in _FRAME.finditer(line):
        start = max(0, frame.start() - _LONGEST_PATH)
        place = f"{line[start : frame.start()].rpartition(' ')[2]}:{frame[1]}"
        placed = (activity for where, activity in _ACTIVITY_BY_PLACE.items() if where.search(place))
        if activity := next(placed, None) or _ACTIVITY_BY_FUNCTION.get(frame[1].lstrip("_")):
            name = _PATH.search(line, start, frame.start())
            yield activity, (name[0] if name else "") + frame[0]


def read_calls(line: str) -> Iterator[tuple[Activity, str]]:
    if _NEARBY_SOURCE.match(line):
        return
    yield from ((each, source) for source, each in _ACTIVITY_BY_SOURCE.items() if source in line)
    for call in _CALL.finditer(line):
        function = call[1] or call[2]
        if activity := _ACTIVITY_BY_FUNCTION.get(function.lstrip("_")):
            yield activity, function


def stage_of_dump(line: str) -> Stage | None:
    """None of the dump is quoted."""
    if "scheduled_new_reqs=[NewRequestData" in line:
        return "prefill"
    scheduled = _SCHEDULED.search(line)
    most_tokens = max(map(int, _COUNT.findall(scheduled[1])), default=0) if scheduled else 0
    if most_tokens > _MOST_DECODED_TOKENS:
        return "prefill"
    speculates = "scheduled_spec_decode_tokens={}" not in line
    return "decode" if most_tokens == 1 or (most_tokens and speculates) else None
