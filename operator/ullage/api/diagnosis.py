"""What a log says about a failure: `ullage diagnose -o json`, and most of `status.lastFailure`."""

from typing import Literal

from pydantic import Field

from ullage.api.base import Record
from ullage.api.remediation import RemedyLever

Phase = Literal[
    "preflight",
    "weights",
    "profile",
    "kv_cache",
    "graph_capture",
    "warmup",
    "runtime",
    "host_memory",
    "training",
    "not_memory",
    "unknown",
    "none",
]
NOT_ABOUT_MEMORY: tuple[Phase, ...] = ("not_memory", "unknown", "none")


class MemoryByStage(Record):
    """A GPU's memory at three moments of a start that failed."""

    before_launch_bytes: int | None = Field(None, description="In use before the engine started.")
    after_weights_bytes: int | None = Field(None, description="In use once the weights were in.")
    at_failure_bytes: int | None = Field(None, description="In use at the failure.")


class Figures(Record):
    """Bytes are for one GPU."""

    total_bytes: int | None = Field(None, description="The GPU's memory, as CUDA sees it.")
    free_bytes: int | None = Field(None, description="What was free at the failure.")
    requested_bytes: int | None = Field(None, description="What was asked for and not had.")
    weights_bytes: int | None = Field(None, description="The weights as loaded.")
    kv_cache_bytes: int | None = Field(None, description="The cache that vLLM found room for.")
    longest_context_tokens: int | None = Field(None, description="What that cache would hold.")


class Diagnosis(Record):
    """Why an engine died, as its log shows."""

    phase: Phase = Field(description="Where it failed.")
    stage: Literal["prefill", "decode"] | None = Field(
        None, description="For a failure while serving, where the log shows it."
    )
    cause: str = Field(description="In words. It quotes no prompt.")
    evidence: list[str] = Field([], description="The lines that show it.")
    figures: Figures = Field(Figures(), description="What the log gave in numbers.")
    memory_by_stage: MemoryByStage = Field(MemoryByStage(), description="Memory of one GPU.")
    fragmentation: bool | None = Field(
        None, description="Whether the log shows it. Absent when its figures are borderline."
    )
    other_process: bool | None = Field(
        None, description="Whether the log shows one. Absent when its figures are borderline."
    )
    remedies: list[str] = Field([], description="What to do, best first.")
    levers: list[RemedyLever] = Field([], description="The settings among those, in that order.")
