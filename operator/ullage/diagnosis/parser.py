"""Follows a log line by line: its launches, their progress, tracebacks and failures."""

import re
from dataclasses import dataclass, field, replace

from ullage.diagnosis import faults, frames
from ullage.diagnosis.allocation import ALLOCATION_NEEDLES, Allocation, quote_allocation
from ullage.diagnosis.faults import DETAILS, EXCEPTION, FAULTS, RAISED_BY_THE_ENGINE, Fault
from ullage.diagnosis.frames import DUMP, Activity, Stack, Stage
from ullage.diagnosis.patterns import first_match, matches, quotable_start, without_user_text
from ullage.diagnosis.progress import ENDINGS, STEPS, TRAFFIC, LogEvent, Startup

_TRACEBACK = "Traceback (most recent call last)"
_UNCAUGHT = "in <module>"
_CHAINED = re.compile("During handling of the above exception|above exception was the direct cause")
_PROCESS = re.compile(r"pid=[0-9]{1,10}|\[rank[0-9]{1,5}\]")
_LEVEL = re.compile(r"\b(DEBUG|INFO|WARNING|ERROR|CRITICAL)\b|[a-z](Warning): |\[(W)[0-9 ]")
_RAYS_LATE_SUMMARY = "x across cluster]"
_PREFIX_CHARS = 200
_MOST_PROCESSES = 1024
# Ranks differ, and the fullest GPU is the one that matters.
_WORST = {"cache": min, "final_cache": min, "free": min}
_ACTIVITY_BY_MESSAGE = {
    "Failed to load model": Activity.LOADING,
    "may be caused by insufficient memory": Activity.LOADING,
    "when warming up": Activity.DUMMY_SAMPLING,
}

NEEDLES = sorted(
    {needle for _, needle in [*STEPS, *ENDINGS, *FAULTS, *DETAILS]}
    | {*frames.NEEDLES, *ALLOCATION_NEEDLES, DUMP.lower(), "traceback", "exception"}
)
FREQUENT_NEEDLES = [needle for _, needle in TRAFFIC]


@dataclass
class Traceback:
    """The latest traceback of one process."""

    stack: Stack = field(default_factory=dict)
    ended: bool = False


@dataclass
class LoggedError:
    """The first message of one fault."""

    fault: Fault
    process: str
    step: Startup
    step_line: str | None
    lines: list[str]
    figures: dict[str, float]
    stack: Stack
    """From its own process: the frames above it, and those of the wrappers below."""
    other_stacks: Stack = field(default_factory=dict)
    allocation: Allocation = field(default_factory=Allocation)


@dataclass
class Run:
    """One launch of an engine: its progress, figures and errors."""

    step: Startup = Startup.UNSEEN
    step_line: str | None = None
    figures: dict[str, float] = field(default_factory=dict)
    """By the names of the patterns' groups; sizes are in GiB."""
    errors: dict[Fault, LoggedError] = field(default_factory=dict)
    survived_oom: LoggedError | None = None
    """The last GPU OOM that the engine recovered from."""
    crashes: dict[LogEvent, str] = field(default_factory=dict)
    asked_to_stop: bool = False
    stage: Stage | None = None
    tracebacks: dict[str, Traceback] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return bool(self.crashes or self.root_cause)

    @property
    def is_serving(self) -> bool:
        return self.step is Startup.READY and not self.crashes

    @property
    def root_cause(self) -> LoggedError | None:
        # A server logs the exceptions of bad requests and keeps running.
        causes = [f for f in self.errors if not self.is_serving or f.rank < Fault.EXCEPTION.rank]
        return self.errors[min(causes, key=lambda fault: fault.rank)] if causes else None

    def traceback(self, process: str) -> Traceback:
        if process not in self.tracebacks and len(self.tracebacks) >= _MOST_PROCESSES:
            del self.tracebacks[next(iter(self.tracebacks))]
        return self.tracebacks.setdefault(process, Traceback())

    def measure(self, match: re.Match[str]) -> None:
        for name, value in _figures_in(match).items():
            self.figures[name] = _WORST.get(name, max)(value, self.figures.get(name, value))

    def advance(self, step: Startup, line: str) -> None:
        estimating = self.step is Startup.ESTIMATING_GRAPHS and step is Startup.CAPTURING
        # Only a warm-up that follows the cache's sizing says how far the start has come.
        early = step is Startup.TUNING_KERNELS and Startup.UNSEEN < self.step < Startup.CACHE_SIZED
        if step <= self.step or estimating or early:
            return
        if self.step is not Startup.UNSEEN and not self.crashes:
            # An error that start-up got past was caught. But ranks briefly outlive another's OOM.
            self.errors = {f: e for f, e in self.errors.items() if f.rank <= Fault.HOST_OOM.rank}
        self.step, self.step_line = step, line

    def recover(self) -> None:
        """What was logged so far has not ended the engine."""
        if not self.crashes:
            self.survived_oom = self.errors.get(Fault.GPU_OOM, self.survived_oom)
            self.errors, self.tracebacks, self.stage = {}, {}, None

    def serve(self, event: LogEvent | None, line: str) -> None:
        if not self.failed:
            self.advance(Startup.READY, line)
        if event is LogEvent.ANSWERED and not self.crashes:
            self.advance(Startup.READY, line)
            self.recover()

    def end(self, event: LogEvent, line: str) -> None:
        if event is LogEvent.ASKED_TO_STOP:
            # A start that fails shuts its engine down before it prints why.
            self.asked_to_stop = not self.failed and self.step in (Startup.UNSEEN, Startup.READY)
        elif not self.asked_to_stop:
            self.crashes.setdefault(event, line)

    def follow_traceback(self, line: str, process: str) -> None:
        if _CHAINED.search(line):
            self.traceback(process).ended = False
        elif _TRACEBACK in line and self.traceback(process).ended:
            self.tracebacks[process] = Traceback()
        if line.endswith(_UNCAUGHT) and self.step is Startup.READY and not _LEVEL.search(line):
            self.end(LogEvent.DIED, _UNCAUGHT)
        shown = dict(frames.read_frames(line))
        calls = {} if frames.is_frame(line) else dict(frames.read_calls(line))
        if shown or calls:
            traceback = self.traceback(process)
            traceback.stack = calls | traceback.stack | shown
            for error in self.errors.values():
                stack = error.stack if error.process == process else error.other_stacks
                for activity, frame in (calls | shown).items():
                    stack.setdefault(activity, frame)

    def read_failure(self, line: str, process: str, exception: re.Match[str] | None) -> None:
        found = first_match(FAULTS, line)
        if found and not _is_below_error(line, found[1].start()):
            self._record_fault(*found, line, process)
        elif found and found[0] is Fault.GPU_OOM:
            self.survived_oom = replace(self._error(*found, process), stack={})
        elif exception and not self.asked_to_stop and not _is_below_error(line, exception.start()):
            self._record_exception(exception, line, process)
        for fault, match in matches(DETAILS, line):
            error, figures = self.errors.get(fault), _figures_in(match)
            if error and not figures.keys() & error.figures.keys():
                error.figures |= figures
                error.lines.append(match[0])
        oom = self.errors.get(Fault.GPU_OOM)
        if oom and oom.process == process and not found and oom.allocation.is_continued_by(line):
            oom.allocation.add(line)

    def _record_fault(self, fault: Fault, match: re.Match[str], line: str, process: str) -> None:
        if self.asked_to_stop and fault is not Fault.GPU_OOM:
            return
        error = self.errors.setdefault(fault, self._error(fault, match, process))
        error.figures = _figures_in(match) | error.figures
        if fault is not Fault.GPU_OOM:
            return
        for words, activity in _ACTIVITY_BY_MESSAGE.items():
            if words in line:
                error.stack.setdefault(activity, match[0] if words in match[0] else words)
        if not error.allocation.text and "Tried to allocate" in line:
            error.allocation.add(line[match.start() :])
            error.lines = [quote_allocation(line, match.start()) or match[0]]

    def _record_exception(self, match: re.Match[str], line: str, process: str) -> None:
        message = line[match.end() :]
        # Tearing down a half-built engine raises errors that say nothing of why it failed.
        is_teardown = Activity.CLEANING_UP in self.traceback(process).stack
        fault = Fault.UNEXPLAINED if is_teardown else faults.of_exception(match[1], message)
        error = self.errors.setdefault(fault, self._error(fault, match, process))
        if error.lines == [match[0]]:
            # Once requests have arrived, any message may repeat one.
            is_starting = self.step > Startup.UNSEEN or LogEvent.FAILED_TO_START in self.crashes
            may_quote = is_starting and self.step < Startup.WARMED_UP
            opening = quotable_start(message) if may_quote else ""
            error.lines = [match[0] + opening if opening else match[1]]

    def _error(self, fault: Fault, match: re.Match[str], process: str) -> LoggedError:
        stack, figures = dict(self.traceback(process).stack), _figures_in(match)
        return LoggedError(fault, process, self.step, self.step_line, [match[0]], figures, stack)


class LogParser:
    """The log parser. It keeps the current launch, and the last one that failed."""

    def __init__(self) -> None:
        self.run = Run()
        self.last_failed: Run | None = None

    def read(self, text: str) -> None:
        own = without_user_text(text)
        if DUMP in own[: 2 * _PREFIX_CHARS]:
            self.run.stage = self.run.stage or frames.stage_of_dump(text)
            self.run.end(LogEvent.DIED_SERVING, DUMP)
            return
        for line in own.replace("\r", "\n").split("\n"):
            self._read_line(line.rstrip())

    def _read_line(self, line: str) -> None:
        if traffic := first_match(TRAFFIC, line):
            self.run.serve(traffic[0], traffic[1][0])
            if traffic[1][0].startswith("HTTP"):
                # The rest is a path, which the client chose.
                return
        processes = _PROCESS.findall(line, 0, _PREFIX_CHARS)
        process = processes[-1] if processes else ""
        self.run.follow_traceback(line, process)
        exception = EXCEPTION.search(line)
        if frames.is_frame(line) and not exception:
            return
        if exception and self.run.is_serving and not RAISED_BY_THE_ENGINE.fullmatch(exception[1]):
            line = line[: exception.end()]
        if ending := first_match(ENDINGS, line):
            self.run.end(ending[0], ending[1][0])
        elif progress := first_match(STEPS, line):
            self._advance(*progress)
        # An ending only wraps the exception that caused it.
        self.run.read_failure(line, process, None if ending else exception)
        if exception:
            self.run.traceback(process).ended = True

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


def _figures_in(match: re.Match[str]) -> dict[str, float]:
    return {name: float(text) for name, text in match.groupdict().items() if text}


def _is_below_error(line: str, end: int) -> bool:
    """Logged as a warning or less. But NCCL logs its failures at its own level, WARN."""
    levels = _LEVEL.findall(line, 0, end)
    if not levels or "NCCL WARN" in line or "(raylet)" in line:
        return False
    return not any(level in ("ERROR", "CRITICAL") for level, _, _ in levels)
