from datetime import UTC, datetime, timedelta

from ullage.agent.server import MemoryHistory
from ullage.api.gpu_report import Gpu, GpuMemory, GpuReport

START = datetime(2030, 1, 1, tzinfo=UTC)


def intervals_after(used_by_second):
    history = MemoryHistory()
    for second, used in used_by_second.items():
        report = GpuReport(state="Hung")
        if used is not None:
            memory = GpuMemory(total_bytes=9, used_bytes=used, free_bytes=0, unattributed_bytes=0)
            gpu = Gpu(index=0, state="Ok", memory=memory, utilization_percent=second % 100)
            report = GpuReport(state="Ok", gpus=[gpu])
        history.add(report, START + timedelta(seconds=second))
    return [
        ((spell.since - START).seconds, (spell.until - START).seconds, spell.gpu.memory.used_bytes)
        for spell in history.record().spells
    ]


def test_equal_samples_are_one_interval_and_a_gap_is_not_bridged():
    assert intervals_after({0: 5, 2: 5, 4: 8, 6: None, 8: 8}) == [(0, 2, 5), (4, 4, 8), (8, 8, 8)]


def test_an_interval_is_forgotten_five_minutes_after_its_end():
    assert intervals_after({0: 5, 2: 8, 200: 8, 400: 1}) == [(2, 200, 8), (400, 400, 1)]
