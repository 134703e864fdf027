"""Follows a log line by line: its launches, their progress, tracebacks and failures."""

import re
from dataclasses import replace
from typing import Any

from ullage.diagnosis.allocation import ALLOCATION_NEEDLES, quote_allocation
from ullage.diagnosis.batch import DUMP, stage_of_dump
from ullage.diagnosis.fault_signs import DETAILS, FAULTS
from ullage.diagnosis.faults import EXCEPTION, RAISED_BY_THE_ENGINE, Fault, exception_fault
from ullage.diagnosis.frames import FRAME_NEEDLES, Work, is_frame, read_calls, read_frames
from ullage.diagnosis.privacy import engines_own, plain_opening
from ullage.diagnosis.progress import ENDINGS, STEPS, TRAFFIC, Event, Step
from ullage.diagnosis.run import Finding, Run, Traceback, figures_in
from ullage.diagnosis.signs import Sign, first_sign

_TRACEBACK = "Traceback (most recent call last)"
_UNCAUGHT = "in <module>"
_CHAINED = re.compile("During handling of the above exception|above exception was the direct cause")
_PROCESS = re.compile(r"pid=[0-9]{1,10}|\[rank[0-9]{1,5}\]")
_LEVEL = re.compile(r"\b(DEBUG|INFO|WARNING|ERROR|CRITICAL)\b|[a-z](Warning): |\[(W)[0-9 ]")
_RAYS_LATE_SUMMARY = "x across cluster]"
_PREFIX_CHARS = 200
_WORK_BY_MESSAGE = {
    "Failed to load model": Work.LOADING,
    "may be caused by insufficient memory": Work.LOADING,
    "when warming up": Work.DUMMY_SAMPLING,
}

_SIGNS: list[Sign[Any]] = [*STEPS, *ENDINGS, *FAULTS, *DETAILS]
NEEDLES = sorted(
    {sign.needle for sign in _SIGNS}
    | {*FRAME_NEEDLES, *ALLOCATION_NEEDLES, DUMP.lower(), "traceback", "exception"}
)
FREQUENT_NEEDLES = [sign.needle for sign in TRAFFIC]


class History:
    def __init__(self) -> None:
        self.run = Run()
        self.last_failed: Run | None = None

    def read(self, text: str) -> None:
        own = engines_own(text)
        if DUMP in own[: 2 * _PREFIX_CHARS]:
            self.run.stage = self.run.stage or stage_of_dump(text)
            self._end(Event.DIED_SERVING, DUMP)
            return
        for line in own.replace("\r", "\n").split("\n"):
            self._read_line(line.rstrip())

    def _read_line(self, line: str) -> None:
        if traffic := first_sign(TRAFFIC, line):
            self._serve(traffic[0], traffic[1][0])
            if traffic[1][0].startswith("HTTP"):
                # The rest is a path, which the client chose.
                return
        processes = _PROCESS.findall(line, 0, _PREFIX_CHARS)
        process = processes[-1] if processes else ""
        self._follow_traceback(line, process)
        exception = EXCEPTION.search(line)
        if is_frame(line) and not exception:
            return
        is_serving = self.run.step is Step.READY and not self.run.deaths
        if exception and is_serving and not RAISED_BY_THE_ENGINE.fullmatch(exception[1]):
            line = line[: exception.end()]
        if ending := first_sign(ENDINGS, line):
            self._end(ending[0], ending[1][0])
        elif progress := first_sign(STEPS, line):
            self._advance(*progress)
        self._read_failure(line, process, is_wrapper=ending is not None)

    def _advance(self, step: Step, match: re.Match[str]) -> None:
        run = self.run
        relaunched = step is Step.LAUNCHED and "total" not in match.groupdict()
        reloaded = step is Step.LOADING and "shards" not in match[0] and run.step > Step.LOADED
        is_late = _RAYS_LATE_SUMMARY in match.string
        if ((relaunched and (run.failed or run.step > step)) or reloaded) and not is_late:
            self.last_failed = run if run.failed else self.last_failed
            run = self.run = Run()
        if step is Step.READY and run.deaths:
            # A launch whose first lines are missing.
            self.last_failed = run
            run = self.run = Run(figures=dict(run.figures))
        run.measure(match)
        run.advance(step, match[0])
        if step >= Step.WARMED_UP:
            run.live_on()

    def _serve(self, event: Event | None, line: str) -> None:
        run = self.run
        if not run.failed:
            run.advance(Step.READY, line)
        if event is Event.ANSWERED and not run.deaths:
            run.advance(Step.READY, line)
            run.live_on()

    def _end(self, event: Event, line: str) -> None:
        run = self.run
        if event is Event.ASKED_TO_STOP:
            # A start that fails shuts its engine down before it prints why.
            run.asked_to_stop = not run.failed and run.step in (Step.UNSEEN, Step.READY)
        elif not run.asked_to_stop:
            run.deaths.setdefault(event, line)

    def _follow_traceback(self, line: str, process: str) -> None:
        run = self.run
        if _CHAINED.search(line):
            run.traceback(process).ended = False
        elif _TRACEBACK in line and run.traceback(process).ended:
            run.tracebacks[process] = Traceback()
        if line.endswith(_UNCAUGHT) and run.step is Step.READY and not _LEVEL.search(line):
            self._end(Event.DIED, _UNCAUGHT)
        frames = dict(read_frames(line))
        calls = {} if is_frame(line) else dict(read_calls(line))
        if frames or calls:
            traceback = run.traceback(process)
            traceback.marks = calls | traceback.marks | frames
            for finding in run.findings.values():
                marks = finding.marks if finding.process == process else finding.others_marks
                for work, frame in (calls | frames).items():
                    marks.setdefault(work, frame)

    def _read_failure(self, line: str, process: str, is_wrapper: bool) -> None:
        run = self.run
        exception = EXCEPTION.search(line)
        found = first_sign(FAULTS, line)
        if found and not _is_remark(line, found[1].start()):
            self._note_fault(*found, line, process)
        elif found and found[0] is Fault.GPU_OOM:
            run.survived = replace(self._finding(*found, process), marks={})
        elif exception and not is_wrapper and not _is_remark(line, exception.start()):
            self._note_exception(exception, line, process)
        if exception:
            run.traceback(process).ended = True
        self._add_details(line, process, is_new_message=found is not None)

    def _finding(self, fault: Fault, match: re.Match[str], process: str) -> Finding:
        run = self.run
        marks = dict(run.traceback(process).marks)
        return Finding(
            fault, process, run.step, run.step_line, [match[0]], figures_in(match), marks
        )

    def _note_fault(self, fault: Fault, match: re.Match[str], line: str, process: str) -> None:
        if self.run.asked_to_stop and fault is not Fault.GPU_OOM:
            return
        finding = self.run.findings.setdefault(fault, self._finding(fault, match, process))
        finding.figures = figures_in(match) | finding.figures
        if fault is not Fault.GPU_OOM:
            return
        for words, work in _WORK_BY_MESSAGE.items():
            if words in line:
                finding.marks.setdefault(work, match[0] if words in match[0] else words)
        if not finding.allocation.text and "Tried to allocate" in line:
            finding.allocation = finding.allocation.extended(line[match.start() :])
            finding.lines = [quote_allocation(line, match.start()) or match[0]]

    def _note_exception(self, match: re.Match[str], line: str, process: str) -> None:
        run, message = self.run, line[match.end() :]
        if run.asked_to_stop:
            return
        # Tearing down a half-built engine raises errors that say nothing of why it failed.
        is_aftermath = Work.CLEANING_UP in run.traceback(process).marks
        fault = Fault.UNEXPLAINED if is_aftermath else exception_fault(match[1], message)
        finding = run.findings.setdefault(fault, self._finding(fault, match, process))
        if finding.lines == [match[0]]:
            # Once requests have arrived, any message may repeat one.
            is_starting = run.step > Step.UNSEEN or Event.FAILED_TO_START in run.deaths
            opening = plain_opening(message) if is_starting and run.step < Step.WARMED_UP else ""
            finding.lines = [match[0] + opening if opening else match[1]]

    def _add_details(self, line: str, process: str, is_new_message: bool) -> None:
        findings = self.run.findings
        for sign in DETAILS:
            finding = findings.get(sign.meaning)
            match = sign.pattern.search(line) if finding else None
            if finding and match and not figures_in(match).keys() & finding.figures.keys():
                finding.figures |= figures_in(match)
                finding.lines.append(match[0])
        oom = findings.get(Fault.GPU_OOM)
        if oom and oom.process == process and not is_new_message:
            lowered = line.lower()
            is_open = oom.allocation.unallocated_bytes is None
            if is_open and any(needle in lowered for needle in ALLOCATION_NEEDLES):
                oom.allocation = oom.allocation.extended(line)


def _is_remark(line: str, end: int) -> bool:
    """Logged below the level of errors. NCCL's own level, WARN, does mark its failures."""
    levels = _LEVEL.findall(line, 0, end)
    if not levels or "NCCL WARN" in line or "(raylet)" in line:
        return False
    return not any(level in ("ERROR", "CRITICAL") for level, _, _ in levels)
