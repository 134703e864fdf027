"""From what a log held, and how its container ended, to the diagnosis."""

from dataclasses import dataclass, replace

from ullage.api.diagnosis import NOT_ABOUT_MEMORY, Diagnosis, Figures, MemoryByStage
from ullage.api.units import GIB
from ullage.diagnosis.advice import Advice, advise_on_oom, describe_oom
from ullage.diagnosis.allocation import MOST_BYTES, Allocation
from ullage.diagnosis.batch import DUMP, Stage
from ullage.diagnosis.explanations import HOST_OOM, Explanation, explain
from ullage.diagnosis.faults import Fault
from ullage.diagnosis.frames import Work
from ullage.diagnosis.phases import locate
from ullage.diagnosis.progress import Step
from ullage.diagnosis.run import Finding, Run

_CLEAN_EXIT_CODES = (None, 0, 143)
_SIGKILL_EXIT_CODE = 137
_STAGE_BY_WORK: dict[Work, Stage] = {
    Work.PROMPT_LOGPROBS: "prefill",
    Work.ENCODING_MEDIA: "prefill",
    Work.PREFILL: "prefill",
    Work.DECODE: "decode",
}
_FIND_THE_CAUSE = Advice(
    "Diagnose the whole log of the container that ended (kubectl logs --previous), and check "
    "kubectl describe pod for OOMKilled or a failed probe."
)


@dataclass(frozen=True)
class Exit:
    """How the container ended."""

    code: int | None
    oom_killed: bool


def conclude(run: Run, last_failed: Run | None, ending: Exit | None) -> Diagnosis:
    if ending and ending.oom_killed:
        return _diagnosis(HOST_OOM, ["The container's status is OOMKilled."], run)
    if last_failed and not run.failed and run.step is not Step.READY:
        # The log ends within a new launch.
        run = last_failed
    finding = run.root_cause
    survived = run.survived
    if not finding and not ending and survived and _failed_a_step(survived):
        # No engine outlives a failed step: the lines after it were of answers under way.
        finding = survived
    if not finding:
        return _without_cause(run, last_failed, ending)
    if finding.fault is Fault.GPU_OOM:
        return _gpu_oom(finding, run)
    return _diagnosis(explain(finding, run), finding.lines, run, finding)


def _failed_a_step(oom: Finding) -> bool:
    return Work.SERVING in oom.marks or (Work.RUNNING_MODEL in oom.marks and oom.step is Step.READY)


def _gpu_oom(oom: Finding, run: Run) -> Diagnosis:
    phase, lines = locate(oom, run)
    if phase == "host_memory":
        return _diagnosis(HOST_OOM, [*lines, *oom.lines], run)
    stage = None
    if phase == "runtime":
        work = next((work for work in _STAGE_BY_WORK if work in oom.marks), None)
        stage = _STAGE_BY_WORK[work] if work else run.stage
        lines += [oom.marks[work]] if work else [DUMP] if stage else []
    explanation = Explanation(
        phase,
        describe_oom(phase, stage, oom),
        advise_on_oom(phase, stage, oom, run),
        oom.allocation.other_process,
    )
    diagnosis = _diagnosis(explanation, [*lines, *oom.lines], run, oom)
    return diagnosis.model_copy(update={"stage": stage})


def _without_cause(run: Run, last_failed: Run | None, ending: Exit | None) -> Diagnosis:
    code = ending.code if ending else None
    last_step = [run.step_line] if run.step_line else []
    has_started = run.step >= (Step.READY if ending else Step.CAPTURED) or run.asked_to_stop
    if has_started and not run.deaths and code in _CLEAN_EXIT_CODES:
        healthy = Explanation("none", "The log shows no failure.", [])
        if run.survived:
            cause = "The engine went on after a GPU allocation had failed."
            return _diagnosis(replace(healthy, cause=cause), [*run.survived.lines], run)
        if last_failed:
            healthy = replace(healthy, cause="The last launch is healthy; an earlier one failed.")
        return _diagnosis(healthy, last_step, run)
    if run.deaths:
        cause = "The log shows that the engine died, but not why."
    elif code == _SIGKILL_EXIT_CODE:
        cause = "The container was killed, and not for memory: a failed probe is the usual reason."
    elif run.step is Step.UNSEEN:
        cause = "The log holds nothing that Ullage knows, of failure or of health."
    else:
        cause = "The log ends with no error."
    unknown = Explanation("unknown", cause, [_FIND_THE_CAUSE])
    return _diagnosis(unknown, [*last_step, *run.deaths.values()], run)


def _diagnosis(
    explanation: Explanation, evidence: list[str], run: Run, finding: Finding | None = None
) -> Diagnosis:
    allocation = finding.allocation if finding else Allocation()
    logged = run.figures | (finding.figures if finding else {})
    size = {name: min(MOST_BYTES, max(0, round(gib * GIB))) for name, gib in logged.items()}
    free, total = allocation.size_bytes("free"), allocation.size_bytes("total")
    if finding and finding.fault is Fault.TOO_LITTLE_FREE:
        free, total = size.get("free"), size.get("total")
    before, weights = _used(size.get("total"), size.get("free")), size.get("weights")
    levers = [advice.lever for advice in explanation.advice if advice.lever]
    return Diagnosis(
        phase=explanation.phase,
        cause=explanation.cause,
        evidence=list(dict.fromkeys(evidence)),
        figures=Figures(
            total_bytes=total or size.get("total"),
            free_bytes=free,
            requested_bytes=allocation.size_bytes("requested") or size.get("requested"),
            weights_bytes=weights,
            kv_cache_bytes=size.get("final_cache", size.get("cache")),
            longest_context_tokens=int(logged["longest"]) if "longest" in logged else None,
        ),
        memory_by_stage=MemoryByStage(
            before_launch_bytes=before,
            after_weights_bytes=None if weights is None else weights + (before or 0),
            at_failure_bytes=_used(total, free),
        ),
        fragmentation=allocation.fragmentation,
        other_process=explanation.other_process,
        remedies=[advice.text for advice in explanation.advice],
        levers=[] if explanation.phase in NOT_ABOUT_MEMORY else levers,
    )


def _used(total_bytes: int | None, free_bytes: int | None) -> int | None:
    return None if total_bytes is None or free_bytes is None else max(0, total_bytes - free_bytes)
