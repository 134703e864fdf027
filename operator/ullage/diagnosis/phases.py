"""In which phase a GPU ran out of memory: by the frames, and failing those by the progress."""

from ullage.api.diagnosis import Phase
from ullage.diagnosis.frames import Marks, Work
from ullage.diagnosis.progress import Event, Step
from ullage.diagnosis.run import Finding, Run

# A caller comes before what it calls: profiling captures graphs, samples and runs the model.
# Training is last, since a trainer may run vLLM inside its loop.
_PHASE_BY_WORK: dict[Work, Phase] = {
    Work.ESTIMATING_GRAPHS: "profile",
    Work.PROFILING: "profile",
    Work.CAPTURING: "graph_capture",
    Work.ALLOCATING_SWAP: "host_memory",
    Work.ALLOCATING_CACHE: "kv_cache",
    Work.DUMMY_SAMPLING: "warmup",
    Work.WARMING_UP: "warmup",
    Work.SERVING: "runtime",
    Work.LOADING: "weights",
    Work.OPENING_DEVICE: "preflight",
}
# After CACHE_SIZED come the cache's allocation and a warm-up, often with no line between.
_PHASE_BY_STEP: dict[Step, Phase] = {
    Step.LOADING: "weights",
    Step.LOADED: "profile",
    Step.ESTIMATING_GRAPHS: "profile",
    Step.TUNING_KERNELS: "warmup",
    Step.CAPTURING: "graph_capture",
    Step.CAPTURED: "warmup",
    Step.WARMED_UP: "runtime",
    Step.READY: "runtime",
}
_STEPS_WITH_A_BAR = (Step.LOADING, Step.CAPTURING)
_IN_A_STEP = (Work.PROMPT_LOGPROBS, Work.RUNNING_MODEL)


def locate(oom: Finding, run: Run) -> tuple[Phase, list[str]]:
    """The phase, and the lines that show it."""
    marks = oom.others_marks | oom.marks
    found = _by_frames(oom.marks, oom, run) or _by_frames(marks, oom, run)
    if found:
        return found
    for work in (Work.OPTIMIZING, Work.TRAINING):
        if work in marks and not marks.keys() & {Work.STARTING, *_IN_A_STEP}:
            return "training", [marks[work]]
    if (death := run.deaths.get(Event.DIED_SERVING)) and not _is_starting(marks, run):
        return "runtime", [death]
    if (frame := marks.get(Work.BUILDING_LAYERS)) and oom.step < Step.LOADED:
        return "weights", [frame]
    if oom.step is Step.UNSEEN and run.step_line and run.step in _STEPS_WITH_A_BAR:
        # A progress bar prints itself once more as the exception closes it.
        return _PHASE_BY_STEP[run.step], [run.step_line]
    phase = _PHASE_BY_STEP.get(oom.step)
    # The model runs here, but nothing says whether start-up had ended.
    is_open = oom.step in (Step.LOADING, Step.CAPTURED) and Work.RUNNING_MODEL in marks
    if not phase or not oom.step_line or (is_open and not _is_starting(marks, run)):
        return "unknown", []
    return phase, [oom.step_line]


def _by_frames(marks: Marks, oom: Finding, run: Run) -> tuple[Phase, list[str]] | None:
    for work, phase in _PHASE_BY_WORK.items():
        if work in marks:
            return phase, [marks[work]]
    if frame := marks.get(Work.WARMING_UP_OR_CAPTURING):
        return "graph_capture" if oom.step is Step.CAPTURING else "warmup", [frame]
    frames = [marks[work] for work in _IN_A_STEP if work in marks]
    # A worker's whole stack shows that no start-up code called it.
    is_serving = (
        oom.step in (Step.UNSEEN, Step.WARMED_UP, Step.READY) or Work.AWAITING_CALLS in marks
    )
    if frames and is_serving and not _is_starting(marks, run):
        return "runtime", frames[:1]
    return None


def _is_starting(marks: Marks, run: Run) -> bool:
    return Work.STARTING in marks or Event.FAILED_TO_START in run.deaths
