"""The lines by which an engine tells how far it has come, and that it is ending."""

from enum import Enum, IntEnum, auto

from ullage.diagnosis.signs import Sign, signs


class Step(IntEnum):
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


class Event(Enum):
    ANSWERED = auto()
    ASKED_TO_STOP = auto()
    FAILED_TO_START = auto()
    DIED_SERVING = auto()
    DIED = auto()


# A named group is a figure: see `Run.figures`.
STEPS = [
    *signs(
        Step.LAUNCHED,
        "version",
        r"(?:vLLM API server|█ {1,4}) ?version 0\.(?P<minor>[0-9]{1,3})\.[0-9]{1,3}",
    ),
    *signs(
        Step.LAUNCHED,
        "llm engine",
        r"Initializing an? (?:V[01] )?LLM engine(?: \(v0\.(?P<minor>[0-9]{1,3})\.[0-9]{1,3}\))?",
    ),
    *signs(
        Step.LAUNCHED,
        "memory",
        r"worker init memory snapshot: torch_peak=<n>GiB, free_memory=(?P<free>\b<n>)GiB, "
        r"total_memory=(?P<total><n>)GiB",
    ),
    *signs(Step.LOADING, "to load", "Starting to load model"),
    *signs(
        Step.LOADING,
        "loading ",
        "Loading model from scratch",
        r"Loading (?:safetensors|pt) checkpoint shards",
    ),
    *signs(
        Step.LOADED,
        "loading ",
        r"(?:Model loading|Loading model weights) took (?P<weights><n>) ?Gi?B",
    ),
    *signs(Step.LOADED, "profile", "Starting profile run", "Encoder cache will be initialized"),
    *signs(Step.ESTIMATING_GRAPHS, "memory", "Profiling CUDA graph memory"),
    *signs(
        Step.CACHE_SIZED,
        "memory",
        r"Available KV cache memory: (?P<cache><n>) GiB",
        r"Initial free memory <n> GiB, reserved (?P<cache><n>) ?GiB memory for KV Cache",
        r"memory reserved for KV Cache is (?P<cache><n>) ?GiB",
    ),
    *signs(
        Step.CACHE_SIZED,
        "for kv cache",
        r"(?:Explicitly|Auto) set \((?P<cache><n>)/<n>\) GiB for KV cache",
    ),
    *signs(Step.CACHE_SIZED, "cache size", r"KV cache size: [0-9,]{1,15} tokens"),
    *signs(Step.CACHE_SIZED, "blocks", r"# (?:GPU|cuda|rocm) blocks: <n>"),
    *signs(Step.TUNING_KERNELS, "deepgemm warmup", "DeepGEMM warmup"),
    *signs(
        Step.CAPTURING,
        "capturing",
        r"Capturing (?:prefill|decode) CUDA graphs",
        r"Capturing (?:CUDA graph|cudagraphs for decoding|the model for CUDA graphs)s?",
    ),
    *signs(Step.CAPTURED, "capturing", r"Graph capturing finished in <n> secs"),
    *signs(
        Step.CAPTURED,
        "memory",
        r"Free memory on device \((?P<free><n>)/(?P<total><n>) GiB\) on startup\.",
        "Memory after warmup",
    ),
    *signs(
        Step.CAPTURED, "blocks", r"Extended KV cache to <n> blocks \((?P<final_cache><n>) GiB\)"
    ),
    *signs(
        Step.WARMED_UP, "init engine", r"init engine \(profile, create kv cache, warmup model\)"
    ),
    *signs(Step.READY, "starting vllm", r"Starting vLLM (?:API )?server"),
    *signs(Step.READY, "startup complete", "Application startup complete"),
]

# These fill a serving engine's log.
TRAFFIC: list[Sign[Event | None]] = [
    *signs(Event.ANSWERED, 'completions http/1.1" 200', r'(?<=completions )HTTP/1\.1" 200'),
    *signs(Event.ANSWERED, "avg prompt throughput", r"Avg prompt throughput: <n> tokens/s"),
    *signs(None, 'http/1.1" ', r'HTTP/1\.1" [0-9]{3}(?= [A-Z])'),
    *signs(None, "processed prompts", "Processed prompts"),
    *signs(None, "is preempted", "is preempted by PreemptionMode"),
    *signs(None, "d request ", "(?:Received|Added) request"),
]

ENDINGS = [
    *signs(
        Event.FAILED_TO_START,
        "failed",
        r"(?:EngineCore|WorkerProc|Engine process) failed to start",
        r"(?:Engine core|WorkerProc) initialization failed",
    ),
    *signs(Event.DIED_SERVING, "error", "EngineCore encountered a fatal error"),
    *signs(Event.DIED_SERVING, "error", r"(?:Async|MQ)?EngineDeadError"),
    *signs(Event.DIED_SERVING, "dumping ", "Dumping input data"),
    *signs(Event.DIED_SERVING, "already dead", "LLMEngine is already dead"),
    *signs(Event.DIED_SERVING, "failed", "Engine background task failed", "output_handler failed"),
    *signs(
        Event.DIED_SERVING,
        "exception",
        "_log_task_completion|_raise_exception_on_finish",
    ),
    *signs(
        Event.DIED,
        "exit",
        r"(?:[Ww]orker|[Cc]ontainer) exited with (?:exit )?code (?!0|143)[0-9]{1,3}",
    ),
    *signs(
        Event.DIED,
        "died",
        "died unexpectedly",
        r"[Aa]ctor died",
        "died, exit code",
        "A worker died",
    ),
    *signs(Event.DIED, "exception", "WorkerProc hit an exception"),
    *signs(Event.DIED, "error", "ChildFailedError", "Fatal Python error"),
    *signs(Event.DIED, "dumped", "core dumped"),
    *signs(
        Event.ASKED_TO_STOP,
        "shut",
        "Shutdown initiated",
        "Shutting down FastAPI HTTP server",
        r"\[shutdown\] [A-Za-z ]{1,20}: (?:trigger received|shutdown triggered)",
    ),
]
