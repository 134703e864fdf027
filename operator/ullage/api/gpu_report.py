"""What a node's agent says of its GPUs. A figure that is not known is absent, and never zero."""

from collections.abc import Iterable
from typing import Literal

from pydantic import AwareDatetime, Field

from ullage.api.base import Record

REPORT_PATH = "/report"
HISTORY_PATH = "/history"

AgentState = Literal[
    "Ok", "Starting", "NoDriver", "DriverMismatch", "NoPermission", "NoGpu", "Hung", "Failed"
]
GpuState = Literal["Ok", "Unsupported", "NoPermission", "Lost", "Failed"]


class GpuProcess(Record):
    pid: int = Field(description="On the node.")
    name: str | None = Field(None, max_length=64, description="Its program, without arguments.")
    owner: Literal["pod", "host", "unknown"] = Field(description="By its cgroup.")
    pod_uid: str | None = Field(None, max_length=36, description="When a pod owns it.")
    used_bytes: int | None = Field(None, description="What it holds on this GPU.")


class GpuMemory(Record):
    """total = reserved + used + free, and used = pods + host + unattributed."""

    total_bytes: int = Field(description="All of the device's memory.")
    reserved_bytes: int | None = Field(
        None, description="The driver's own part. Old drivers count it as used."
    )
    used_bytes: int = Field(description="What is allocated.")
    free_bytes: int = Field(description="What is not.")
    pod_bytes: dict[str, int] | None = Field(None, description="By the pod's uid.")
    host_bytes: int | None = Field(None, description="Held by processes outside any pod.")
    unattributed_bytes: int = Field(description="Held by nobody that the agent can name.")


class Gpu(Record):
    """A card, or a MIG slice of one."""

    index: int = Field(description="The card's, as in nvidia-smi.")
    slice: int | None = Field(None, description="For a MIG slice: its index on the card.")
    state: GpuState = Field(description="Ok when its memory could be read.")
    unknown: dict[str, GpuState] = Field({}, description="Why each absent reading is absent.")
    uuid: str | None = Field(None, description="As in nvidia-smi -L.")
    name: str | None = Field(None, description="The product.")
    compute_capability: str | None = Field(None, pattern=r"^[0-9]+\.[0-9]+$", description="CUDA's.")
    partitioned: bool = Field(False, description="A card in MIG mode: pods run on its slices.")
    utilization_percent: int | None = Field(None, description="Time in which a kernel ran.")
    memory: GpuMemory | None = Field(None, description="And who holds it.")
    processes: list[GpuProcess] | None = Field(None, description="Largest first.")

    @property
    def label(self) -> str:
        return f"GPU {self.index}" + ("" if self.slice is None else f" slice {self.slice}")

    def runs(self, pod_uid: str) -> bool:
        return any(process.pod_uid == pod_uid for process in self.processes or [])


class GpuReport(Record):
    state: AgentState = Field(description="Ok when the driver answered and has a GPU.")
    message: str | None = Field(None, description="For any other state: the cause and the fix.")
    time: AwareDatetime | None = Field(None, description="Of the sample, by the node's clock.")
    driver_version: str | None = Field(None, description="NVIDIA's.")
    gpus: list[Gpu] = Field([], description="Each card, followed by its slices.")

    @property
    def devices(self) -> list[Gpu]:
        """Those that a pod can be given."""
        return [gpu for gpu in self.gpus if not gpu.partitioned]


class GpuInterval(Record):
    """A time in which a device's memory and processes stayed the same."""

    since: AwareDatetime = Field(description="Its first sample, by the node's clock.")
    until: AwareDatetime = Field(description="Its last.")
    gpu: Gpu = Field(description="The device then, without its utilization.")


class GpuHistory(Record):
    spells: list[GpuInterval] = Field([], description="Those of the last minutes, oldest first.")


def held_bytes(processes: Iterable[GpuProcess]) -> int:
    """At least this much: the driver may not say what a process holds."""
    return sum(process.used_bytes or 0 for process in processes)
