"""The report as Prometheus metrics. What is not known has no series."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import Metric
from prometheus_client.registry import Collector

from ullage.api.gpu_report import AgentState, Gpu, GpuReport

_MEANINGS = {
    "agent_state": "1 for the state that the agent is in.",
    "agent_sample_timestamp_seconds": "When the GPUs were read.",
    "gpu_info": "The device's product, state and driver.",
    "gpu_utilization_ratio": "Share of time in which a kernel ran.",
    "gpu_memory_total_bytes": "All of the device's memory.",
    "gpu_memory_reserved_bytes": "The driver's own part.",
    "gpu_memory_used_bytes": "What is allocated.",
    "gpu_memory_free_bytes": "What is not.",
    "gpu_memory_pod_bytes": "Held by the processes of a pod.",
    "gpu_memory_host_bytes": "Held by processes outside any pod.",
    "gpu_memory_unattributed_bytes": "Held by nobody that the agent can name.",
    "gpu_memory_process_bytes": "Held by one process.",
}
_MEMORY_PARTS = ("total", "reserved", "used", "free", "host", "unattributed")

_Sample = tuple[str, dict[str, str], float | None]


class ReportMetrics(Collector):
    def __init__(self, report: GpuReport) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        families = {name: Metric(f"ullage_{name}", t, "gauge") for name, t in _MEANINGS.items()}
        for name, labels, value in _samples(self._report):
            if value is not None:
                families[name].add_sample(families[name].name, labels, value)
        return (family for family in families.values() if family.samples)


def _samples(report: GpuReport) -> Iterator[_Sample]:
    for state in get_args(AgentState):
        yield "agent_state", {"state": state}, state == report.state
    yield "agent_sample_timestamp_seconds", {}, report.time.timestamp() if report.time else None
    for gpu in report.gpus:
        part = "" if gpu.slice is None else str(gpu.slice)
        device = {"gpu": str(gpu.index), "slice": part, "uuid": gpu.uuid or ""}
        for name, labels, value in _device_samples(gpu, report.driver_version):
            yield name, device | labels, value


def _device_samples(gpu: Gpu, driver_version: str | None) -> Iterator[_Sample]:
    facts = {"name": gpu.name or "", "state": gpu.state, "driver_version": driver_version or ""}
    yield "gpu_info", facts | {"partitioned": str(gpu.partitioned).lower()}, 1
    if gpu.utilization_percent is not None:
        yield "gpu_utilization_ratio", {}, gpu.utilization_percent / 100
    if gpu.memory:
        for part in _MEMORY_PARTS:
            yield f"gpu_memory_{part}_bytes", {}, getattr(gpu.memory, f"{part}_bytes")
        for uid, used_bytes in (gpu.memory.pod_bytes or {}).items():
            yield "gpu_memory_pod_bytes", {"pod_uid": uid}, used_bytes
    for process in gpu.processes or []:
        who = {"pid": str(process.pid), "name": process.name or "", "owner": process.owner}
        who["pod_uid"] = process.pod_uid or ""
        yield "gpu_memory_process_bytes", who, process.used_bytes
