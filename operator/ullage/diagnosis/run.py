"""What one launch of an engine has logged so far."""

import re
from dataclasses import dataclass, field

from ullage.diagnosis.allocation import Allocation
from ullage.diagnosis.batch import Stage
from ullage.diagnosis.faults import Fault
from ullage.diagnosis.frames import Marks
from ullage.diagnosis.progress import Event, Step

_MOST_PROCESSES = 1024
_MEMORY_FAULTS = [fault for fault in Fault if fault.value <= Fault.HOST_OOM.value]
# Ranks differ, and the fullest GPU is the one that matters.
_WORST = {"weights": max, "cache": min, "final_cache": min, "free": min}


def figures_in(match: re.Match[str]) -> dict[str, float]:
    return {name: float(text) for name, text in match.groupdict().items() if text}


@dataclass
class Traceback:
    marks: Marks = field(default_factory=dict)
    ended: bool = False


@dataclass
class Finding:
    """The first message of one fault."""

    fault: Fault
    process: str
    step: Step
    step_line: str | None
    lines: list[str]
    figures: dict[str, float]
    marks: Marks
    """From its own process: the frames above it, and those of the wrappers below."""
    others_marks: Marks = field(default_factory=dict)
    allocation: Allocation = field(default_factory=Allocation)


@dataclass
class Run:
    step: Step = Step.UNSEEN
    step_line: str | None = None
    figures: dict[str, float] = field(default_factory=dict)
    """By the names of the signs' groups; sizes are in GiB."""
    findings: dict[Fault, Finding] = field(default_factory=dict)
    survived: Finding | None = None
    """The last GPU OOM that the engine went on from."""
    deaths: dict[Event, str] = field(default_factory=dict)
    asked_to_stop: bool = False
    stage: Stage | None = None
    tracebacks: dict[str, Traceback] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return bool(self.deaths or self.root_cause)

    @property
    def root_cause(self) -> Finding | None:
        # A server logs the exceptions of bad requests and lives on.
        lives = self.step is Step.READY and not self.deaths
        faults = [f for f in self.findings if not lives or f.value < Fault.EXCEPTION.value]
        return self.findings[min(faults, key=lambda fault: fault.value)] if faults else None

    def traceback(self, process: str) -> Traceback:
        if process not in self.tracebacks and len(self.tracebacks) >= _MOST_PROCESSES:
            del self.tracebacks[next(iter(self.tracebacks))]
        return self.tracebacks.setdefault(process, Traceback())

    def measure(self, match: re.Match[str]) -> None:
        for name, value in figures_in(match).items():
            self.figures[name] = _WORST.get(name, max)(value, self.figures.get(name, value))

    def advance(self, step: Step, line: str) -> None:
        estimating = self.step is Step.ESTIMATING_GRAPHS and step is Step.CAPTURING
        # Only a warm-up that follows the cache's sizing says how far the start has come.
        early = step is Step.TUNING_KERNELS and Step.UNSEEN < self.step < Step.CACHE_SIZED
        if step <= self.step or estimating or early:
            return
        if self.step is not Step.UNSEEN and not self.deaths:
            # An error that start-up got past was caught. But ranks outlast another's OOM a while.
            self.findings = {f: seen for f, seen in self.findings.items() if f in _MEMORY_FAULTS}
        self.step, self.step_line = step, line

    def live_on(self) -> None:
        """What was logged so far has not ended the engine."""
        if not self.deaths:
            self.survived = self.findings.get(Fault.GPU_OOM, self.survived)
            self.findings, self.tracebacks, self.stage = {}, {}, None
