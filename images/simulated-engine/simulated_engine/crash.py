"""The death of the engine's core, and how vLLM's log tells of it."""

from simulated_engine import log
from simulated_engine.scheduler import Step
from simulated_engine.stacks import READING_OUTPUT, WAITING_FOR_CORE, Stack

_PACKAGE = "/usr/local/lib/python3.12/dist-packages/vllm"
_START_FAILED = "RuntimeError: Engine core initialization failed. See root cause above."
_CORE_DEAD = (
    "vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue. "
    "See stack trace (above) for the root cause."
)


class Crash(Exception):
    """One raised from another is printed below it, as Python does."""

    def __init__(self, error: str, stack: Stack) -> None:
        super().__init__(error)
        self.stack = stack


def log_failed_start(crash: Crash) -> None:
    log.errors(["EngineCore failed to start.", *_traceback(crash)], log.CORE)
    log.bare(_traceback(Crash(_START_FAILED, WAITING_FOR_CORE)))


def log_failed_step(crash: Crash, step: Step, cache_usage: float) -> None:
    new = ", ".join(f"NewRequestData(req_id=cmpl-{key})" for key in step.admitted)
    old = [f"cmpl-{key}" for key in step.scheduled if key not in step.admitted]
    tokens = ", ".join(f"cmpl-{key}: {count}" for key, count in step.scheduled.items())
    lines = [
        f"Dumping scheduler output for model execution: SchedulerOutput(scheduled_new_reqs=[{new}]"
        f", scheduled_cached_reqs=CachedRequestData(req_ids={old}), num_scheduled_tokens="
        f"{{{tokens}}}, total_num_scheduled_tokens={sum(step.scheduled.values())})",
        f"Dumping scheduler stats: SchedulerStats(num_running_reqs={len(step.state.running)}, "
        f"num_waiting_reqs={len(step.state.waiting)}, kv_cache_usage={cache_usage})",
        "EngineCore encountered a fatal error.",
    ]
    log.errors([*lines, *_traceback(crash)], log.CORE)
    log.errors(["AsyncLLM output_handler failed.", *_traceback(Crash(_CORE_DEAD, READING_OUTPUT))])


def _traceback(crash: Crash) -> list[str]:
    lines = []
    if isinstance(cause := crash.__cause__, Crash):
        link = "The above exception was the direct cause of the following exception:"
        lines += [*_traceback(cause), "", link, ""]
    frames = [f'  File "{_PACKAGE}/{file}", line 1, in {name}' for file, name in crash.stack]
    return [*lines, "Traceback (most recent call last):", *frames, str(crash)]
