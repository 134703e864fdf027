"""What one launch of an engine has logged so far."""

import re
from dataclasses import dataclass, field

from ullage.diagnosis.allocation import Allocation
from ullage.diagnosis.batch import Stage
from ullage.diagnosis.faults import Fault
from ullage.diagnosis.frames import Stack
from ullage.diagnosis.progress import Event, Startup

_MOST_PROCESSES = 1024
_MEMORY_FAULTS = [fault for fault in Fault if fault.value <= Fault.HOST_OOM.value]
# Ranks differ, and the fullest GPU is the one that matters.
_WORST = {"weights": max, "cache": min, "final_cache": min, "free": min}


def figures_in(match: re.Match[str]) -> dict[str, float]:
    return {name: float(text) for name, text in match.groupdict().items() if text}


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
    crashes: dict[Event, str] = field(default_factory=dict)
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
        faults = [f for f in self.errors if not self.is_serving or f.value < Fault.EXCEPTION.value]
        return self.errors[min(faults, key=lambda fault: fault.value)] if faults else None

    def traceback(self, process: str) -> Traceback:
        if process not in self.tracebacks and len(self.tracebacks) >= _MOST_PROCESSES:
            del self.tracebacks[next(iter(self.tracebacks))]
        return self.tracebacks.setdefault(process, Traceback())

    def measure(self, match: re.Match[str]) -> None:
        for name, value in figures_in(match).items():
            self.figures[name] = _WORST.get(name, max)(value, self.figures.get(name, value))

    def advance(self, step: Startup, line: str) -> None:
        estimating = self.step is Startup.ESTIMATING_GRAPHS and step is Startup.CAPTURING
        # Only a warm-up that follows the cache's sizing says how far the start has come.
        early = step is Startup.TUNING_KERNELS and Startup.UNSEEN < self.step < Startup.CACHE_SIZED
        if step <= self.step or estimating or early:
            return
        if self.step is not Startup.UNSEEN and not self.crashes:
            # An error that start-up got past was caught. But ranks briefly outlive another's OOM.
            self.errors = {f: seen for f, seen in self.errors.items() if f in _MEMORY_FAULTS}
        self.step, self.step_line = step, line

    def recover(self) -> None:
        """What was logged so far has not ended the engine."""
        if not self.crashes:
            self.survived_oom = self.errors.get(Fault.GPU_OOM, self.survived_oom)
            self.errors, self.tracebacks, self.stage = {}, {}, None
