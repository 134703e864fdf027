"""The only module that calls the driver, run as a child process by `sampler`.

Each line on its input asks for one sample of the machine's GPUs on its output.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import pynvml  # type: ignore[import-untyped]

from ullage.agent.owners import attributed, identify
from ullage.api.gpu_report import AgentState, Gpu, GpuMemory, GpuProcess, GpuReport, GpuState

_Answer = TypeVar("_Answer")

_DRIVER_ERRORS: dict[int, tuple[AgentState, str]] = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "NoDriver",
        "libnvidia-ml.so.1 is not found. If the node has NVIDIA's driver, set the chart's "
        "agent.runtimeClassName or agent.driverPath.",
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "NoDriver",
        "NVIDIA's kernel module is not loaded, or its devices are not in this container.",
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "DriverMismatch",
        "NVIDIA's library and kernel module are of different versions. Finish the driver's "
        "upgrade, then delete this pod.",
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: (
        "NoPermission",
        "The agent may not open /dev/nvidia*. Set the chart's agent.runtimeClassName or "
        "agent.privileged.",
    ),
}
_GPU_STATES: dict[int, GpuState] = {
    pynvml.NVML_ERROR_NOT_SUPPORTED: "Unsupported",
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "Unsupported",
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH: "Unsupported",
    pynvml.NVML_ERROR_NO_PERMISSION: "NoPermission",
    pynvml.NVML_ERROR_GPU_IS_LOST: "Lost",
    pynvml.NVML_ERROR_GPU_NOT_FOUND: "Lost",
    pynvml.NVML_ERROR_RESET_REQUIRED: "Lost",
}


def sample(proc: Path) -> GpuReport:
    """The driver is released each time, since an open handle blocks its upgrade and MIG changes."""
    try:
        pynvml.nvmlInit()
        try:
            cards = range(pynvml.nvmlDeviceGetCount())
            gpus = [gpu for index in cards for gpu in _card_and_slices(index, proc)]
            version = _Queries().call("driverVersion", pynvml.nvmlSystemGetDriverVersion)
        finally:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        other: tuple[AgentState, str] = ("Failed", f"NVML answered: {error}. See the node's dmesg.")
        state, message = _DRIVER_ERRORS.get(error.value, other)
        return GpuReport(state=state, message=message)
    if not gpus:
        message = "The driver shows no GPU. In a container, set NVIDIA_VISIBLE_DEVICES=all."
        return GpuReport(state="NoGpu", message=message, driver_version=version)
    return GpuReport(state="Ok", time=datetime.now(UTC), driver_version=version, gpus=gpus)


class _Queries:
    """One query's failure costs only its own answer."""

    def __init__(self) -> None:
        self.unknown: dict[str, GpuState] = {}

    def call(self, what: str, query: Callable[..., _Answer], *arguments: object) -> _Answer | None:
        try:
            return query(*arguments)
        except pynvml.NVMLError as error:
            self.unknown[what] = _state_of(error)
        except UnicodeDecodeError:
            self.unknown[what] = "Failed"
        return None


def _state_of(error: Any) -> GpuState:
    return _GPU_STATES.get(error.value, "Failed")


def _card_and_slices(index: int, proc: Path) -> Iterator[Gpu]:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        yield Gpu(index=index, state=_state_of(error))
        return
    queries = _Queries()
    version = queries.call("computeCapability", pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    partitioned = bool(queries.call("partitioned", _is_partitioned, handle))
    slices = partitioned and queries.call("slices", pynvml.nvmlDeviceGetMaxMigDeviceCount, handle)
    card = Gpu(index=index, state="Ok", compute_capability=version and f"{version[0]}.{version[1]}")
    yield _read(card.model_copy(update={"partitioned": partitioned}), handle, queries, proc)
    for slice_index in range(slices or 0):
        part = card.model_copy(update={"slice": slice_index})
        try:
            slice_handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slice_index)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                yield part.model_copy(update={"state": _state_of(error)})
        else:
            yield _read(part, slice_handle, _Queries(), proc)


def _read(gpu: Gpu, handle: Any, queries: _Queries, proc: Path) -> Gpu:
    memory = queries.call("memory", _memory, handle)
    # A partitioned card would list its slices' processes a second time.
    processes = None if gpu.partitioned else queries.call("processes", _processes, handle, proc)
    if memory and processes is not None:
        memory = attributed(memory, processes)
    uuid = queries.call("uuid", pynvml.nvmlDeviceGetUUID, handle)
    name = queries.call("name", pynvml.nvmlDeviceGetName, handle)
    rates = queries.call("utilizationPercent", pynvml.nvmlDeviceGetUtilizationRates, handle)
    readings = {"memory": memory, "processes": processes, "uuid": uuid, "name": name}
    readings["utilization_percent"] = rates.gpu if rates else None
    unknown = queries.unknown
    state = "Lost" if "Lost" in unknown.values() else unknown.get("memory", "Ok")
    return gpu.model_copy(update={**readings, "state": state, "unknown": unknown})


def _is_partitioned(handle: Any) -> bool:
    mode = _if_supported(pynvml.nvmlDeviceGetMigMode, handle)
    return mode is not None and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE


def _memory(handle: Any) -> GpuMemory:
    """Only the second version of the struct tells the driver's part from what is allocated."""
    newer = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    info = newer or pynvml.nvmlDeviceGetMemoryInfo(handle)
    if info.total in (0, pynvml.NVML_VALUE_NOT_AVAILABLE_ulonglong.value):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    reserved_bytes = info.reserved if newer else None
    used_bytes = max(0, info.total - info.free - (reserved_bytes or 0))
    return GpuMemory(
        total_bytes=info.total,
        reserved_bytes=reserved_bytes,
        used_bytes=used_bytes,
        free_bytes=info.free,
        unattributed_bytes=used_bytes,
    )


def _processes(handle: Any, proc: Path) -> list[GpuProcess]:
    listed = _if_supported(pynvml.nvmlDeviceGetComputeRunningProcesses_v3, handle)
    if listed is None:
        listed = pynvml.nvmlDeviceGetComputeRunningProcesses_v2(handle)
    for query in (
        pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3,
        pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3,
    ):
        # What these would add shows as unattributed.
        with suppress(pynvml.NVMLError):
            listed += query(handle)
    # A process that both computes and draws is in two lists, with its whole memory in each.
    listed.sort(key=lambda entry: (entry.usedGpuMemory or 0, -entry.pid))
    bytes_by_pid = {entry.pid: entry.usedGpuMemory for entry in listed}
    processes = [identify(proc, pid, used_bytes) for pid, used_bytes in bytes_by_pid.items()]
    return sorted(processes, key=lambda process: (-(process.used_bytes or 0), process.pid))


def _if_supported(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if _state_of(error) != "Unsupported":
            raise
        return None


if __name__ == "__main__":
    for _ in sys.stdin:
        print(sample(Path(sys.argv[1])).model_dump_json(exclude_none=True), flush=True)
