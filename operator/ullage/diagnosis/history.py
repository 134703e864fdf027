"""Follows a log line by line: its launches, their progress, tracebacks and failures."""

import re
from dataclasses import replace
from typing import Any

from ullage.diagnosis.allocation import ALLOCATION_NEEDLES, quote_allocation
from ullage.diagnosis.batch import DUMP, stage_of_dump
from ullage.diagnosis.fault_patterns import DETAILS, FAULTS
from ullage.diagnosis.faults import EXCEPTION, RAISED_BY_THE_ENGINE, Fault, exception_fault
from ullage.diagnosis.frames import FRAME_NEEDLES, Activity, is_frame, read_calls, read_frames
from ullage.diagnosis.patterns import LogPattern, first_match
from ullage.diagnosis.privacy import quotable_start, without_user_text
from ullage.diagnosis.progress import ENDINGS, STEPS, TRAFFIC, Event, Startup
from ullage.diagnosis.run import LoggedError, Run, Traceback, figures_in

_TRACEBACK = "Traceback (most recent call last)"
_UNCAUGHT = "in <module>"
_CHAINED = re.compile("During handling of the above exception|above exception was the direct cause")
_PROCESS = re.compile(r"pid=[0-9]{1,10}|\[rank[0-9]{1,5}\]")
_LEVEL = re.compile(r"\b(DEBUG|INFO|WARNING|ERROR|CRITICAL)\b|[a-z](Warning): |\[(W)[0-9 ]")
_RAYS_LATE_SUMMARY = "x across cluster]"
_PREFIX_CHARS = 200
_ACTIVITY_BY_MESSAGE = {
    "Failed to load model": Activity.LOADING,
    "may be caused by insufficient memory": Activity.LOADING,
    "when warming up": Activity.DUMMY_SAMPLING,
}

_PATTERNS: list[LogPattern[Any]] = [*STEPS, *ENDINGS, *FAULTS, *DETAILS]
NEEDLES = sorted(
    {pattern.needle for pattern in _PATTERNS}
    | {*FRAME_NEEDLES, *ALLOCATION_NEEDLES, DUMP.lower(), "traceback", "exception"}
)
FREQUENT_NEEDLES = [pattern.needle for pattern in TRAFFIC]


class History:
    """The log parser. It keeps the current launch, and the last one that failed."""

    def __init__(self) -> None:
        self.run = Run()
        self.last_failed: Run | None = None

    def read(self, text: str) -> None:
        own = without_user_text(text)
        if DUMP in own[: 2 * _PREFIX_CHARS]:
            self.run.stage = self.run.stage or stage_of_dump(text)
            self._end(Event.DIED_SERVING, DUMP)
            return
        for line in own.replace("\r", "\n").split("\n"):
            self._read_line(line.rstrip())

    def _read_line(self, line: str) -> None:
        if traffic := first_match(TRAFFIC, line):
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
        if exception and self.run.is_serving and not RAISED_BY_THE_ENGINE.fullmatch(exception[1]):
            line = line[: exception.end()]
        if ending := first_match(ENDINGS, line):
            self._end(ending[0], ending[1][0])
        elif progress := first_match(STEPS, line):
            self._advance(*progress)
        self._read_failure(line, process, is_wrapper=ending is not None)

    def _advance(self, step: Startup, match: re.Match[str]) -> None:
        run = self.run
        relaunched = step is Startup.LAUNCHED and "total" not in match.groupdict()
        starts_loading = step is Startup.LOADING and "shards" not in match[0]
        reloaded = starts_loading and run.step > Startup.LOADED
        is_late = _RAYS_LATE_SUMMARY in match.string
        if ((relaunched and (run.failed or run.step > step)) or reloaded) and not is_late:
            self.last_failed = run if run.failed else self.last_failed
            run = self.run = Run()
        if step is Startup.READY and run.crashes:
            # A launch whose first lines are missing.
            self.last_failed = run
            run = self.run = Run(figures=dict(run.figures))
        run.measure(match)
        run.advance(step, match[0])
        if step >= Startup.WARMED_UP:
            run.recover()

    def _serve(self, event: Event | None, line: str) -> None:
        run = self.run
        if not run.failed:
            run.advance(Startup.READY, line)
        if event is Event.ANSWERED and not run.crashes:
            run.advance(Startup.READY, line)
            run.recover()

    def _end(self, event: Event, line: str) -> None:
        run = self.run
        if event is Event.ASKED_TO_STOP:
            # A start that fails shuts its engine down before it prints why.
            run.asked_to_stop = not run.failed and run.step in (Startup.UNSEEN, Startup.READY)
        elif not run.asked_to_stop:
            run.crashes.setdefault(event, line)

    def _follow_traceback(self, line: str, process: str) -> None:
        run = self.run
        if _CHAINED.search(line):
            run.traceback(process).ended = False
        elif _TRACEBACK in line and run.traceback(process).ended:
            run.tracebacks[process] = Traceback()
        if line.endswith(_UNCAUGHT) and run.step is Startup.READY and not _LEVEL.search(line):
            self._end(Event.DIED, _UNCAUGHT)
        frames = dict(read_frames(line))
        calls = {} if is_frame(line) else dict(read_calls(line))
        if frames or calls:
            traceback = run.traceback(process)
            traceback.stack = calls | traceback.stack | frames
            for error in run.errors.values():
                stack = error.stack if error.process == process else error.other_stacks
                for activity, frame in (calls | frames).items():
                    stack.setdefault(activity, frame)

    def _read_failure(self, line: str, process: str, is_wrapper: bool) -> None:
        run = self.run
        exception = EXCEPTION.search(line)
        found = first_match(FAULTS, line)
        if found and not _is_below_error(line, found[1].start()):
            self._record_fault(*found, line, process)
        elif found and found[0] is Fault.GPU_OOM:
            run.survived_oom = replace(self._logged_error(*found, process), stack={})
        elif exception and not is_wrapper and not _is_below_error(line, exception.start()):
            self._record_exception(exception, line, process)
        if exception:
            run.traceback(process).ended = True
        self._add_details(line, process, is_new_message=found is not None)

    def _logged_error(self, fault: Fault, match: re.Match[str], process: str) -> LoggedError:
        run = self.run
        stack = dict(run.traceback(process).stack)
        return LoggedError(
            fault, process, run.step, run.step_line, [match[0]], figures_in(match), stack
        )

    def _record_fault(self, fault: Fault, match: re.Match[str], line: str, process: str) -> None:
        if self.run.asked_to_stop and fault is not Fault.GPU_OOM:
            return
        error = self.run.errors.setdefault(fault, self._logged_error(fault, match, process))
        error.figures = figures_in(match) | error.figures
        if fault is not Fault.GPU_OOM:
            return
        for words, activity in _ACTIVITY_BY_MESSAGE.items():
            if words in line:
                error.stack.setdefault(activity, match[0] if words in match[0] else words)
        if not error.allocation.text and "Tried to allocate" in line:
            error.allocation = error.allocation.extended(line[match.start() :])
            error.lines = [quote_allocation(line, match.start()) or match[0]]

    def _record_exception(self, match: re.Match[str], line: str, process: str) -> None:
        run, message = self.run, line[match.end() :]
        if run.asked_to_stop:
            return
        # Tearing down a half-built engine raises errors that say nothing of why it failed.
        is_teardown = Activity.CLEANING_UP in run.traceback(process).stack
        fault = Fault.UNEXPLAINED if is_teardown else exception_fault(match[1], message)
        error = run.errors.setdefault(fault, self._logged_error(fault, match, process))
        if error.lines == [match[0]]:
            # Once requests have arrived, any message may repeat one.
            is_starting = run.step > Startup.UNSEEN or Event.FAILED_TO_START in run.crashes
            may_quote = is_starting and run.step < Startup.WARMED_UP
            opening = quotable_start(message) if may_quote else ""
            error.lines = [match[0] + opening if opening else match[1]]

    def _add_details(self, line: str, process: str, is_new_message: bool) -> None:
        errors = self.run.errors
        for pattern in DETAILS:
            error = errors.get(pattern.meaning)
            match = pattern.regex.search(line) if error else None
            if error and match and not figures_in(match).keys() & error.figures.keys():
                error.figures |= figures_in(match)
                error.lines.append(match[0])
        oom = errors.get(Fault.GPU_OOM)
        if oom and oom.process == process and not is_new_message:
            lowered = line.lower()
            is_open = oom.allocation.unallocated_bytes is None
            if is_open and any(needle in lowered for needle in ALLOCATION_NEEDLES):
                oom.allocation = oom.allocation.extended(line)


def _is_below_error(line: str, end: int) -> bool:
    """Logged as a warning or less. But NCCL logs its failures at its own level, WARN."""
    levels = _LEVEL.findall(line, 0, end)
    if not levels or "NCCL WARN" in line or "(raylet)" in line:
        return False
    return not any(level in ("ERROR", "CRITICAL") for level, _, _ in levels)
