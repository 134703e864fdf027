"""The last minutes of each device, so that its memory before a crash outlives the process."""

from datetime import datetime, timedelta

from ullage.api.gpu_report import GpuHistory, GpuReport, Spell

_KEPT = timedelta(minutes=5)


class MemoryHistory:
    """An engine's memory rarely moves, so equal samples are kept as one interval."""

    def __init__(self) -> None:
        self._ended: list[Spell] = []
        self._current: dict[str, Spell] = {}

    def add(self, report: GpuReport, now: datetime) -> None:
        before, self._current = self._current, {}
        time = report.time or now
        for device in report.devices:
            gpu = device.model_copy(update={"utilization_percent": None})
            is_unchanged = gpu.label in before and before[gpu.label].gpu == gpu
            since = before.pop(gpu.label).since if is_unchanged else time
            self._current[gpu.label] = Spell(since=since, until=time, gpu=gpu)
        ended = (*self._ended, *before.values())
        self._ended = [spell for spell in ended if now - spell.until <= _KEPT]

    def record(self) -> GpuHistory:
        spells = (*self._ended, *self._current.values())
        return GpuHistory(spells=sorted(spells, key=lambda spell: spell.since))
