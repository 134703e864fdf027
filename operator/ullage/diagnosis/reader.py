"""A log in, a diagnosis out."""

import re
from dataclasses import dataclass

from ullage.api.diagnosis import Diagnosis, Figures, Phase
from ullage.api.remediation import RemedyLever
from ullage.api.units import GIB

_KEPT_BYTES = 4 * 1024**2
_SIGNS: tuple[tuple[str, Phase, list[RemedyLever]], ...] = (
    ("on startup is less than desired", "preflight", ["gpuMemoryUtilization"]),
    ("when warming up sampler", "warmup", ["maxNumSeqs", "gpuMemoryUtilization"]),
    ("No available memory for the cache", "kv_cache", ["maxNumBatchedTokens", "reserve"]),
    ("To serve at least one request", "kv_cache", ["maxNumBatchedTokens", "reserve", "context"]),
)
_FRAMES: tuple[tuple[str, Phase, list[RemedyLever]], ...] = (
    ("in load_model", "weights", []),
    ("in profile_run", "profile", ["maxNumBatchedTokens", "maxNumSeqs"]),
    ("in capture_model", "graph_capture", ["gpuMemoryUtilization", "enforceEager"]),
    ("in _dummy_sampler_run", "warmup", ["maxNumSeqs", "gpuMemoryUtilization"]),
    ("in execute_model", "runtime", ["maxNumBatchedTokens", "gpuMemoryUtilization"]),
)


@dataclass(frozen=True)
class Exit:
    code: int | None
    oom_killed: bool


class LogReader:
    def __init__(self) -> None:
        self._tail = b""

    def feed(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk)[-_KEPT_BYTES:]

    def diagnose(self, ending: Exit | None = None) -> Diagnosis:
        text = self._tail.decode(errors="replace")

        def size_bytes(label: str) -> int | None:
            match = re.search(label + r" ([0-9]+\.[0-9]+) GiB", text)
            return int(float(match[1]) * GIB) if match else None

        figures = Figures(
            weights_bytes=size_bytes("Model loading took"),
            kv_cache_bytes=size_bytes("Available KV cache memory:"),
        )
        if ending and ending.oom_killed:
            return Diagnosis(phase="host_memory", cause="Killed.", levers=["hostMemory"])
        for sign, phase, levers in _SIGNS + (_FRAMES if "out of memory" in text else ()):
            if sign in text:
                cause = f"Out of memory in {phase}."
                return Diagnosis(phase=phase, cause=cause, figures=figures, levers=levers)
        return Diagnosis(phase="unknown", cause="The log shows no cause.", figures=figures)
