"""Logs in vLLM's and PyTorch's wording, put together from parts."""

from ullage.diagnosis.reader import LogReader

LAUNCH = "INFO 05-01 10:00:00 [api_server.py:1] vLLM API server version 0.33.0"
SNAPSHOT = (
    "DEBUG 05-01 10:00:01 [gpu_worker.py:1] worker init memory snapshot: torch_peak=0.0GiB, "
    "free_memory=23.5GiB, total_memory=24.0GiB, cuda_memory=0.5GiB"
)
LOADING = "INFO 05-01 10:00:02 [model_runner.py:1] Loading model from scratch..."
LOADED = "INFO 05-01 10:00:03 [model_runner.py:1] Model loading took 15.25 GiB memory and 9 seconds"
SIZED = "INFO 05-01 10:00:04 [gpu_worker.py:1] Available KV cache memory: 4.5 GiB"
CAPTURING = "Capturing CUDA graphs (FULL):  10%|█   | 5/51\rCapturing CUDA graphs (FULL):  20%|██"
CAPTURED = "INFO 05-01 10:00:05 [runner.py:1] Graph capturing finished in 3 secs, took 0.5 GiB"
STARTED = "INFO:     Application startup complete."
ANSWERED = 'INFO:     10.0.0.1:1 - "POST /v1/chat/completions HTTP/1.1" 200 OK'
HEALTHY = [LAUNCH, SNAPSHOT, LOADING, LOADED, SIZED, CAPTURING, CAPTURED, STARTED, ANSWERED]

FAILED_TO_START = "RuntimeError: Engine core initialization failed. See root cause above."
FATAL = "ERROR 05-01 10:01:00 [core.py:1] EngineCore encountered a fatal error."


def oom(requested="512.00 MiB", unallocated="20.00 MiB", users=None, allocated="23.00 GiB"):
    users = "Including non-PyTorch memory, this process has 23.70 GiB" if users is None else users
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {requested}. GPU 0 has a "
        f"total capacity of 24.00 GiB of which 256.00 MiB is free. {users} memory in use. Of the "
        f"allocated memory {allocated} is allocated by PyTorch, and {unallocated} is reserved by "
        "PyTorch but unallocated. If reserved but unallocated memory is large try setting "
        "PYTORCH_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
    )


def traceback(functions, error=None, pid=7, level="ERROR"):
    frames = [f'  File "/lib/vllm/a.py", line 1, in {name}' for name in functions.split()]
    lines = ["Traceback (most recent call last):", *frames, error or oom()]
    return [f"(Worker pid={pid}) {level} 05-01 10:01:00 [core.py:1] {line}" for line in lines]


def encode(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def diagnose(log, ending=None, chunk_bytes=1 << 20):
    data = log if isinstance(log, bytes) else encode(log)
    reader = LogReader()
    for start in range(0, len(data), chunk_bytes):
        reader.feed(data[start : start + chunk_bytes])
    return reader.diagnose(ending)


SERVING_OOM = [*HEALTHY, FATAL, *traceback("run_busy_loop step execute_model forward")]
