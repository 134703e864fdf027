from itertools import chain

import pytest

from diagnosis.logs import (
    ANSWERED,
    CAPTURED,
    CAPTURING,
    FAILED_TO_START,
    FATAL,
    HEALTHY,
    LAUNCH,
    LOADED,
    LOADING,
    SERVING_OOM,
    SIZED,
    STARTED,
    diagnose,
    oom,
    traceback,
)
from ullage.diagnosis.verdict import Exit


@pytest.mark.parametrize(
    ("functions", "phase"),
    [
        ("init_device mem_get_info", "preflight"),
        ("load_model initialize_model create_weights", "weights"),
        ("determine_available_memory profile_run _dummy_run execute_model", "profile"),
        ("determine_num_available_blocks profile_run execute_model", "profile"),
        ("profile_run _dummy_sampler_run", "profile"),
        ("profile_cudagraph_memory initialize_kv_cache", "profile"),
        ("profile_cudagraph_memory capture_model capture_end", "profile"),
        ("initialize_from_config initialize_kv_cache _allocate_kv_cache_tensors", "kv_cache"),
        ("extend_kv_cache commit", "kv_cache"),
        ("initialize_cache _warm_up_model capture_model", "graph_capture"),
        ("compile_or_warm_up_model capture_model _dummy_run execute_model", "graph_capture"),
        ("compile_or_warm_up_model _dummy_run execute_model", "warmup"),
        ("worker_busy_loop compile_or_warm_up_model warmup_kernels execute_model", "warmup"),
        ("compile_or_warm_up_model _dummy_sampler_run", "warmup"),
        ("worker_busy_loop execute_model forward", "runtime"),
        ("run_busy_loop execute_dummy_batch _dummy_run execute_model", "runtime"),
        ("train training_step backward", "training"),
        ("train step _init_group", "training"),
        ("train from_engine_args load_model", "weights"),
        ("_dummy_run execute_model forward", "unknown"),
        ("forward", "unknown"),
    ],
)
def test_the_callers_name_the_phase(functions, phase):
    assert diagnose(traceback(functions)).phase == phase


@pytest.mark.parametrize(
    ("progress", "phase"),
    [
        ([LOADING], "weights"),
        ([LOADING, LOADED], "profile"),
        ([LOADED, "INFO Profiling CUDA graph memory: FULL=51", CAPTURING], "profile"),
        ([LOADED, SIZED], "unknown"),
        ([LOADED, SIZED, CAPTURING], "graph_capture"),
        ([SIZED, CAPTURING, CAPTURED], "warmup"),
        (HEALTHY, "runtime"),
        ([ANSWERED], "runtime"),
    ],
)
def test_without_frames_the_progress_names_the_phase(progress, phase):
    assert diagnose([*progress, oom()]).phase == phase


def test_a_model_step_during_start_up_is_not_runtime():
    step = traceback("execute_model forward")
    assert diagnose([LOADED, *step]).phase == "profile"
    assert diagnose([CAPTURED, *step, FAILED_TO_START]).phase == "warmup"
    assert diagnose([*step, FAILED_TO_START]).phase == "unknown"


def test_a_bar_that_closes_after_the_error_still_names_the_phase():
    bar = "Loading safetensors checkpoint shards:  50% Completed | 1/2"
    assert diagnose([oom(), bar]).phase == "weights"


def test_source_lines_count_only_where_the_traceback_points():
    lines = ["---> 49 self.gpu_cache = self._allocate_kv_cache()", "     50 self.cpu_cache = f()"]
    assert diagnose([*lines, oom()]).phase == "kv_cache"
    assert (
        diagnose(["    self.cpu_cache = self._allocate_kv_cache()", oom()]).phase == "host_memory"
    )


@pytest.mark.parametrize(
    "error",
    [
        "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB.",
        "torch.OutOfMemoryError: XPU out of memory. Tried to allocate 2.00 GiB.",
        "RuntimeError: UR backend returns: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)",
        "torch.AcceleratorError: CUDA error: out of memory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "host:1:2 [0] alloc.h:1 NCCL WARN Cuda failure 2 'out of memory'",
        "RuntimeError: CUDA Error: out of memory at cumem_allocator.cpp:62",
    ],
)
def test_each_librarys_wording_is_an_oom(error):
    assert diagnose(traceback("capture_model", error)).phase == "graph_capture"


@pytest.mark.parametrize(
    ("message", "phase", "words"),
    [
        ("ValueError: No available memory for the cache blocks.", "kv_cache", "no memory"),
        (
            "ValueError: Cannot auto-fit max_model_len: not enough GPU memory",
            "kv_cache",
            "no memory",
        ),
        (
            "ValueError: max_num_seqs (256) exceeds available Mamba cache blocks (90).",
            "graph_capture",
            "Mamba",
        ),
        ("AssertionError: Error in memory profiling.", "profile", "measure"),
        ("RuntimeError: CUDA out of memory occurred when warming up pooler", "warmup", "warming"),
        ("ERROR Failed to load model - not enough GPU memory.", "weights", "weights"),
        ("Killed", "host_memory", "SIGKILL"),
        ("run.sh: line 3:    12 Killed                  vllm serve", "host_memory", "SIGKILL"),
        ("ERROR Worker proc W-1 died unexpectedly (exit code: -9)", "host_memory", "SIGKILL"),
        ("      Reason:       OOMKilled", "host_memory", "host"),
        ("Memory cgroup out of memory: Killed process 9 (vllm)", "host_memory", "host"),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory", "host_memory", "host"),
        ("OSError: [Errno 12] Cannot allocate memory", "host_memory", "host"),
        ("MemoryError", "host_memory", "host"),
        (
            "RuntimeError: Insufficient space in /dev/shm: 160 MiB required",
            "not_memory",
            "/dev/shm",
        ),
        ("Fatal Python error: Bus error", "not_memory", "/dev/shm"),
        ("OSError: You are trying to access a gated repo.", "not_memory", "gated"),
        ("AssertionError: 32 is not divisible by 3", "not_memory", "parallel"),
        (
            "ValueError: Bfloat16 is only supported on GPUs with compute capability",
            "not_memory",
            "dtype",
        ),
        ("RuntimeError: Found no NVIDIA driver on your system.", "not_memory", "driver"),
        ("RuntimeError: The NVIDIA driver on your system is too old", "not_memory", "too old"),
        (
            "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0, please",
            "not_memory",
            "too old",
        ),
        (
            "Failed: Cuda error /workspace/csrc/custom_all_reduce.cuh:164 'invalid argument'",
            "not_memory",
            "all-reduce",
        ),
        (
            "PermissionError: [Errno 13] Permission denied: '/x/flashinfer_cubin/cubins'",
            "not_memory",
            "FlashInfer",
        ),
        ("PermissionError: [Errno 13] Permission denied: '/cache/vllm'", "not_memory", "write"),
        ("OSError: [Errno 30] Read-only file system: '/model/x'", "not_memory", "write"),
        ("vllm: error: unrecognized arguments: --swap-space", "not_memory", "command line"),
        (
            "RuntimeError: CUDA error: an illegal memory access was encountered",
            "not_memory",
            "kernel",
        ),
        (
            "triton.runtime.errors.OutOfResources: out of resource: shared memory",
            "not_memory",
            "kernel",
        ),
        ("OSError: [Errno 28] No space left on device", "not_memory", "disk"),
        ("ModuleNotFoundError: No module named 'x'", "not_memory", "ModuleNotFoundError"),
        ("RuntimeError: NCCL error: unhandled cuda error", "unknown", "RuntimeError"),
        ("ERROR Worker proc W-1 died unexpectedly (exit code: -11)", "unknown", "not why"),
        ('"OOMKilled": false,', "unknown", "nothing"),
        (FAILED_TO_START, "unknown", "not why"),
        ("", "unknown", "nothing"),
    ],
)
def test_some_failures_name_themselves(message, phase, words):
    diagnosis = diagnose([message])
    assert (diagnosis.phase, words in diagnosis.cause) == (phase, True)
    assert all(line in message for line in diagnosis.evidence)


def test_the_root_cause_wins_over_wrappers_and_over_the_kills_that_follow():
    after = ["ERROR Worker proc W died unexpectedly (exit code: -9)", "ValueError: closed"]
    assert diagnose([*traceback("load_model"), *after, FAILED_TO_START]).phase == "weights"


def test_interleaved_ranks_keep_their_own_frames():
    failing = traceback("capture_model forward", pid=1)
    waiting = traceback("profile_run all_reduce", "TimeoutError: peer", pid=2)
    assert diagnose([*chain(*zip(waiting, failing, strict=True))]).phase == "graph_capture"


def test_another_ranks_progress_does_not_undo_an_oom():
    assert diagnose([LOADING, oom(), LOADED, FAILED_TO_START]).phase == "weights"


def test_the_frames_of_a_caught_exception_are_forgotten():
    caught = traceback("load_model", "ImportError: no kernel", level="WARNING")
    assert diagnose([*caught, *traceback("capture_model")]).phase == "graph_capture"


def test_the_last_launch_is_the_one_explained():
    failed = [LAUNCH, LOADING, *traceback("load_model"), FAILED_TO_START]
    assert diagnose([*failed, *SERVING_OOM]).phase == "runtime"
    assert diagnose([*SERVING_OOM, *failed]).figures.weights_bytes is None
    assert "an earlier one failed" in diagnose([*failed, *HEALTHY]).cause
    assert diagnose([*failed, LAUNCH, LOADING]).phase == "weights"


@pytest.mark.parametrize("tail_from", range(len(SERVING_OOM)))
def test_a_tail_that_overlaps_the_head_changes_nothing(tail_from):
    ending = Exit(1, oom_killed=False)
    overlapped = diagnose([*SERVING_OOM, "", *SERVING_OOM[tail_from:]], ending)
    whole = diagnose(SERVING_OOM, ending)
    assert (overlapped.phase, overlapped.levers) == (whole.phase, whole.levers)


@pytest.mark.parametrize(
    "log",
    [
        HEALTHY,
        [*HEALTHY, "DEBUG Free memory on device (23.5/24.0 GiB) on startup. Desired GPU memory"],
        [LOADED, *traceback("profile_run", level="WARNING"), SIZED, STARTED],
        [*HEALTHY, *traceback("preprocess_image"), ANSWERED],
        [*HEALTHY, *traceback("create_completion", "ValueError: context is too long")],
        [*HEALTHY, "INFO Shutdown initiated", "ERROR Engine core proc died unexpectedly", "Killed"],
        [*HEALTHY, "INFO No available shared memory broadcast block found in 60 seconds."],
    ],
)
def test_an_engine_that_lived_or_was_asked_to_stop_is_healthy(log):
    diagnosis = diagnose(log)
    assert (diagnosis.phase, diagnosis.remedies, diagnosis.levers) == ("none", [], [])


def test_an_answer_under_way_does_not_hide_a_crash():
    assert diagnose([*SERVING_OOM, ANSWERED]).phase == "runtime"
    assert diagnose([*HEALTHY, *traceback("execute_model"), ANSWERED]).phase == "runtime"


def test_a_survived_oom_is_not_blamed_for_a_later_crash():
    log = [*HEALTHY, *traceback("preprocess_image"), ANSWERED, FATAL, "KeyError: 3"]
    assert diagnose(log).phase == "not_memory"


def test_a_failed_start_that_shuts_its_engine_down_is_no_clean_stop():
    warm = "INFO init engine (profile, create kv cache, warmup model) took 9 s"
    log = [CAPTURED, warm, "INFO Shutdown initiated", "ValueError: bad chat template"]
    assert diagnose(log).phase == "not_memory"


def test_an_exception_that_reaches_the_top_ends_a_script():
    log = ["Processed prompts: 100%", '  File "run.py", line 9, in <module>', "KeyError: 1"]
    assert diagnose(log).phase == "not_memory"


def test_a_request_to_the_hub_is_not_a_request_served():
    assert diagnose(['DEBUG "HEAD /a/config.json HTTP/1.1" 200 0']).phase == "unknown"


@pytest.mark.parametrize(
    ("ending", "phase"),
    [
        (Exit(137, oom_killed=True), "host_memory"),
        (Exit(137, oom_killed=False), "unknown"),
        (Exit(1, oom_killed=False), "unknown"),
        (Exit(0, oom_killed=False), "none"),
    ],
)
def test_a_silent_log_is_explained_by_the_containers_end(ending, phase):
    assert diagnose(HEALTHY, ending).phase == phase
