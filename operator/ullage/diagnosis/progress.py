"""The log lines that show how far an engine's start has come, and that it serves or is ending."""

from enum import Enum, IntEnum, auto

from ullage.diagnosis.patterns import Patterns


class Startup(IntEnum):
    """The steps of an engine's start-up, in order."""

    UNSEEN = auto()
    LAUNCHED = auto()
    LOADING = auto()
    LOADED = auto()
    ESTIMATING_GRAPHS = auto()
    CACHE_SIZED = auto()
    TUNING_KERNELS = auto()
    CAPTURING = auto()
    CAPTURED = auto()
    WARMED_UP = auto()
    READY = auto()


class LogEvent(Enum):
    """What a line shows besides progress: an answer, a shutdown or a crash."""

    ANSWERED = auto()
    ASKED_TO_STOP = auto()
    FAILED_TO_START = auto()
    DIED_SERVING = auto()
    DIED = auto()


# A named group is a figure: see `Run.figures`.
STEPS: Patterns[Startup] = {
    (Startup.LAUNCHED, "version"): [
        r"(?:vLLM API server|█ {1,4}) ?version 0\.(?P<minor>[0-9]{1,3})\.[0-9]{1,3}"
    ],
    (Startup.LAUNCHED, "llm engine"): [
        r"Initializing an? (?:V[01] )?LLM engine(?: \(v0\.(?P<minor>[0-9]{1,3})\.[0-9]{1,3}\))?"
    ],
    (Startup.LAUNCHED, "memory"): [
        r"worker init memory snapshot: torch_peak=<n>GiB, free_memory=(?P<free>\b<n>)GiB, "
        r"total_memory=(?P<total><n>)GiB"
    ],
    (Startup.LOADING, "to load"): ["Starting to load model"],
    (Startup.LOADING, "loading "): [
        "Loading model from scratch",
        r"Loading (?:safetensors|pt) checkpoint shards",
    ],
    (Startup.LOADED, "loading "): [
        r"(?:Model loading|Loading model weights) took (?P<weights><n>) ?Gi?B"
    ],
    (Startup.LOADED, "profile"): ["Starting profile run", "Encoder cache will be initialized"],
    (Startup.ESTIMATING_GRAPHS, "memory"): ["Profiling CUDA graph memory"],
    (Startup.CACHE_SIZED, "memory"): [
        r"Available KV cache memory: (?P<cache><n>) GiB",
        r"Initial free memory <n> GiB, reserved (?P<cache><n>) ?GiB memory for KV Cache",
        r"memory reserved for KV Cache is (?P<cache><n>) ?GiB",
    ],
    (Startup.CACHE_SIZED, "for kv cache"): [
        r"(?:Explicitly|Auto) set \((?P<cache><n>)/<n>\) GiB for KV cache"
    ],
    (Startup.CACHE_SIZED, "cache size"): [r"KV cache size: [0-9,]{1,15} tokens"],
    (Startup.CACHE_SIZED, "blocks"): [r"# (?:GPU|cuda|rocm) blocks: <n>"],
    (Startup.TUNING_KERNELS, "deepgemm warmup"): ["DeepGEMM warmup"],
    (Startup.CAPTURING, "capturing"): [
        r"Capturing (?:prefill|decode) CUDA graphs",
        r"Capturing (?:CUDA graph|cudagraphs for decoding|the model for CUDA graphs)s?",
    ],
    (Startup.CAPTURED, "capturing"): [r"Graph capturing finished in <n> secs"],
    (Startup.CAPTURED, "memory"): [
        r"Free memory on device \((?P<free><n>)/(?P<total><n>) GiB\) on startup\.",
        "Memory after warmup",
    ],
    (Startup.CAPTURED, "blocks"): [r"Extended KV cache to <n> blocks \((?P<final_cache><n>) GiB\)"],
    (Startup.WARMED_UP, "init engine"): [r"init engine \(profile, create kv cache, warmup model\)"],
    (Startup.READY, "starting vllm"): [r"Starting vLLM (?:API )?server"],
    (Startup.READY, "startup complete"): ["Application startup complete"],
}

# These fill a serving engine's log.
TRAFFIC: Patterns[LogEvent | None] = {
    (LogEvent.ANSWERED, 'completions http/1.1" 200'): [r'(?<=completions )HTTP/1\.1" 200'],
    (LogEvent.ANSWERED, "avg prompt throughput"): [r"Avg prompt throughput: <n> tokens/s"],
    (None, 'http/1.1" '): [r'HTTP/1\.1" [0-9]{3}(?= [A-Z])'],
    (None, "processed prompts"): ["Processed prompts"],
    (None, "is preempted"): ["is preempted by PreemptionMode"],
    (None, "d request "): ["(?:Received|Added) request"],
}

ENDINGS: Patterns[LogEvent] = {
    (LogEvent.FAILED_TO_START, "failed"): [
        r"(?:EngineCore|WorkerProc|Engine process) failed to start",
        r"(?:Engine core|WorkerProc) initialization failed",
    ],
    (LogEvent.DIED_SERVING, "error"): [
        "EngineCore encountered a fatal error",
        r"(?:Async|MQ)?EngineDeadError",
    ],
    (LogEvent.DIED_SERVING, "dumping "): ["Dumping input data"],
    (LogEvent.DIED_SERVING, "already dead"): ["LLMEngine is already dead"],
    (LogEvent.DIED_SERVING, "failed"): ["Engine background task failed", "output_handler failed"],
    (LogEvent.DIED_SERVING, "exception"): ["_log_task_completion|_raise_exception_on_finish"],
    (LogEvent.DIED, "exit"): [
        r"(?:[Ww]orker|[Cc]ontainer) exited with (?:exit )?code (?!0|143)[0-9]{1,3}"
    ],
    (LogEvent.DIED, "died"): [
        "died unexpectedly",
        r"[Aa]ctor died",
        "died, exit code",
        "A worker died",
    ],
    (LogEvent.DIED, "exception"): ["WorkerProc hit an exception"],
    (LogEvent.DIED, "error"): ["ChildFailedError", "Fatal Python error"],
    (LogEvent.DIED, "dumped"): ["core dumped"],
    (LogEvent.ASKED_TO_STOP, "shut"): [
        "Shutdown initiated",
        "Shutting down FastAPI HTTP server",
        r"\[shutdown\] [A-Za-z ]{1,20}: (?:trigger received|shutdown triggered)",
    ],
}
