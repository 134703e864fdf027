"""In which phase a GPU ran out of memory: by the frames, and failing those by the progress."""

from ullage.api.diagnosis import Phase
from ullage.diagnosis.frames import Activity, Stack
from ullage.diagnosis.parser import LoggedError, Run
from ullage.diagnosis.progress import LogEvent, Startup

# A caller comes before what it calls: profiling captures graphs, samples and runs the model.
# Training is last, since a trainer may run vLLM inside its loop.
_PHASE_BY_ACTIVITY: dict[Activity, Phase] = {
    Activity.ESTIMATING_GRAPHS: "profile",
    Activity.PROFILING: "profile",
    Activity.CAPTURING: "graph_capture",
    Activity.ALLOCATING_SWAP: "host_memory",
    Activity.ALLOCATING_CACHE: "kv_cache",
    Activity.DUMMY_SAMPLING: "warmup",
    Activity.WARMING_UP: "warmup",
    Activity.SERVING: "runtime",
    Activity.LOADING: "weights",
    Activity.OPENING_DEVICE: "preflight",
}
# After CACHE_SIZED come the cache's allocation and a warm-up, often with no line between.
_PHASE_BY_STEP: dict[Startup, Phase] = {
    Startup.LOADING: "weights",
    Startup.LOADED: "profile",
    Startup.ESTIMATING_GRAPHS: "profile",
    Startup.TUNING_KERNELS: "warmup",
    Startup.CAPTURING: "graph_capture",
    Startup.CAPTURED: "warmup",
    Startup.WARMED_UP: "runtime",
    Startup.READY: "runtime",
}
_STEPS_WITH_A_BAR = (Startup.LOADING, Startup.CAPTURING)
_IN_A_STEP = (Activity.PROMPT_LOGPROBS, Activity.RUNNING_MODEL)


def locate(oom: LoggedError, run: Run) -> tuple[Phase, list[str]]:
    """The phase, and the lines that show it."""
    stack = oom.other_stacks | oom.stack
    found = _by_frames(oom.stack, oom, run) or _by_frames(stack, oom, run)
    if found:
        return found
    for activity in (Activity.OPTIMIZING, Activity.TRAINING):
        if activity in stack and not stack.keys() & {Activity.STARTING, *_IN_A_STEP}:
            return "training", [stack[activity]]
    if (crash := run.crashes.get(LogEvent.DIED_SERVING)) and not _is_starting(stack, run):
        return "runtime", [crash]
    if (frame := stack.get(Activity.BUILDING_LAYERS)) and oom.step < Startup.LOADED:
        return "weights", [frame]
    if oom.step is Startup.UNSEEN and run.step_line and run.step in _STEPS_WITH_A_BAR:
        # A progress bar prints itself once more as the exception closes it.
        return _PHASE_BY_STEP[run.step], [run.step_line]
    phase = _PHASE_BY_STEP.get(oom.step)
    # The model runs here, but nothing says whether start-up had ended.
    is_open = oom.step in (Startup.LOADING, Startup.CAPTURED) and Activity.RUNNING_MODEL in stack
    if not phase or not oom.step_line or (is_open and not _is_starting(stack, run)):
        return "unknown", []
    return phase, [oom.step_line]


def _by_frames(stack: Stack, oom: LoggedError, run: Run) -> tuple[Phase, list[str]] | None:
    for activity, phase in _PHASE_BY_ACTIVITY.items():
        if activity in stack:
            return phase, [stack[activity]]
    if frame := stack.get(Activity.WARMING_UP_OR_CAPTURING):
        return "graph_capture" if oom.step is Startup.CAPTURING else "warmup", [frame]
    frames = [stack[activity] for activity in _IN_A_STEP if activity in stack]
    # A worker's whole stack shows that no start-up code called it.
    is_serving = (
        oom.step in (Startup.UNSEEN, Startup.WARMED_UP, Startup.READY)
        or Activity.AWAITING_CALLS in stack
    )
    if frames and is_serving and not _is_starting(stack, run):
        return "runtime", frames[:1]
    return None


def _is_starting(stack: Stack, run: Run) -> bool:
    return Activity.STARTING in stack or LogEvent.FAILED_TO_START in run.crashes
