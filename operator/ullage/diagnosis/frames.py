"""What the frames of a traceback show the engine to be doing."""

import re
from collections.abc import Iterator
from enum import Enum, auto


class Activity(Enum):
    OPENING_DEVICE = auto()
    LOADING = auto()
    BUILDING_LAYERS = auto()
    """As a rule while loading, but a few are built on first use."""
    PROFILING = auto()
    ESTIMATING_GRAPHS = auto()
    ALLOCATING_CACHE = auto()
    ALLOCATING_SWAP = auto()
    CAPTURING = auto()
    WARMING_UP = auto()
    WARMING_UP_OR_CAPTURING = auto()
    DUMMY_SAMPLING = auto()
    SAMPLING = auto()
    STARTING = auto()
    RUNNING_MODEL = auto()
    """Start-up runs the model too."""
    AWAITING_CALLS = auto()
    SERVING = auto()
    PREFILL = auto()
    DECODE = auto()
    PROMPT_LOGPROBS = auto()
    ENCODING_MEDIA = auto()
    TRAINING = auto()
    OPTIMIZING = auto()
    CLEANING_UP = auto()


Stack = dict[Activity, str]
"""A traceback, reduced to each activity in it, with the innermost frame that shows it."""

_FUNCTIONS = {
    Activity.OPENING_DEVICE: "init_device init_worker_distributed_environment mem_get_info",
    Activity.LOADING: "load_model load_weights create_weights process_weights_after_loading "
    "initialize_model make_layers weight_loader from_pretrained load_pretrained_model",
    Activity.PROFILING: "profile_run determine_available_memory determine_num_available_blocks "
    "profile_num_available_blocks",
    Activity.ESTIMATING_GRAPHS: "profile_cudagraph_memory init_minimal_kv_cache_for_profiling",
    Activity.ALLOCATING_CACHE: "initialize_kv_cache initialize_kv_cache_tensors allocate_kv_cache "
    "allocate_kv_cache_tensors init_cache_engine init_kv_cache allocate_gpu_cache extend_kv_cache",
    Activity.ALLOCATING_SWAP: "allocate_cpu_cache cpu_cache",
    Activity.CAPTURING: "capture_model capture_cudagraphs capture_begin capture_end "
    "warmup_and_capture",
    Activity.WARMING_UP: "kernel_warmup warmup_kernels deep_gemm_warmup flashinfer_autotune "
    "run_kv_cache_sizing_warmup run_mixed_prefill_decode_warmup run_context_prefill_warmup",
    Activity.WARMING_UP_OR_CAPTURING: "compile_or_warm_up_model warm_up_model",
    Activity.DUMMY_SAMPLING: "dummy_sampler_run dummy_pooler_run dummy_pooler_run_task",
    Activity.SAMPLING: "sample apply_sampling_params apply_top_k_top_p gumbel_sample",
    Activity.STARTING: "initialize_kv_caches initialize_from_config initialize_cache dummy_run "
    "from_engine_args from_vllm_config create_engine_config wait_for_engine_startup",
    Activity.RUNNING_MODEL: "execute_model sample_tokens execute_model_async",
    Activity.AWAITING_CALLS: "worker_busy_loop",
    Activity.SERVING: "run_busy_loop process_engine_step step_with_batch_queue engine_step "
    "step_async run_engine_loop run_engine execute_dummy_batch start_worker_execution_loop wake_up "
    "execute_model_with_error_logging execute_model_ray create_chat_completion create_completion",
    Activity.PREFILL: "forward_prefill compute_prefill_context chunk_gated_delta_rule "
    "mamba_chunk_scan_combined context_attention_fwd",
    Activity.DECODE: "forward_decode",
    Activity.PROMPT_LOGPROBS: "get_prompt_logprobs_dict compute_prompt_logprobs "
    "compute_prompt_logprobs_with_chunking",
    Activity.ENCODING_MEDIA: "execute_mm_encoder embed_multimodal get_multimodal_embeddings",
    Activity.TRAINING: "backward engine_run_backward run_backward training_step compute_loss "
    "inner_training_loop train_step train_one_epoch train_epoch train_batch update_policy "
    "update_actor train fit train_loop training_loop run_training_epoch run_training_batch",
    Activity.OPTIMIZING: "optimizer_step multi_tensor_adam multi_tensor_adamw single_tensor_adam "
    "single_tensor_adamw init_group",
    Activity.CLEANING_UP: "shutdown del__",
}
_ACTIVITY_BY_FUNCTION = {
    name: activity for activity, names in _FUNCTIONS.items() for name in names.split()
}
# Functions whose names say little without their file, as `file:function`.
_ACTIVITY_BY_PLACE = {
    re.compile(r"/model_loader/|:prepare_\w+_for_marlin$"): Activity.LOADING,
    re.compile(r"/model_executor/(?:layers|models)/.*:__init__$"): Activity.BUILDING_LAYERS,
    re.compile(r"/gpu_worker:initialize_from_config$"): Activity.ALLOCATING_CACHE,
    re.compile(r"/(?:model_runner|cudagraph_utils):capture$"): Activity.CAPTURING,
    re.compile(r"/engine/(?:core|llm_engine):step$|/entrypoints/llm:generate$"): Activity.SERVING,
    re.compile(r"/torch/optim/"): Activity.OPTIMIZING,
}

FRAME_NEEDLES = (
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
    yield from (
        (activity, source) for source, activity in _ACTIVITY_BY_SOURCE.items() if source in line
    )
    for call in _CALL.finditer(line):
        function = call[1] or call[2]
        if activity := _ACTIVITY_BY_FUNCTION.get(function.lstrip("_")):
            yield activity, function
