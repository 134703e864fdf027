"""The agent as a service. A request reads the last sample and never waits for the driver."""

import asyncio
import logging
import signal
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ullage.agent.metrics import ReportMetrics
from ullage.agent.sampler import GpuSampler
from ullage.api.gpu_report import HISTORY_PATH, REPORT_PATH, GpuHistory, GpuInterval, GpuReport
from ullage.process.listening import listening

_log = logging.getLogger(__name__)
# Each attempt starts a process, and a node without a GPU makes them for ever.
_INTERVALS_AFTER_ERROR = 10
_HISTORY_KEPT = timedelta(minutes=5)


class MemoryHistory:
    """The last minutes of each device, so that its memory before a crash outlives the process.

    An engine's memory rarely moves, so equal samples are kept as one interval.
    """

    def __init__(self) -> None:
        self._ended: list[GpuInterval] = []
        self._current: dict[str, GpuInterval] = {}

    def add(self, report: GpuReport, now: datetime) -> None:
        before, self._current = self._current, {}
        time = report.time or now
        for device in report.devices:
            gpu = device.model_copy(update={"utilization_percent": None})
            is_unchanged = gpu.label in before and before[gpu.label].gpu == gpu
            since = before.pop(gpu.label).since if is_unchanged else time
            self._current[gpu.label] = GpuInterval(since=since, until=time, gpu=gpu)
        ended = (*self._ended, *before.values())
        self._ended = [spell for spell in ended if now - spell.until <= _HISTORY_KEPT]

    def record(self) -> GpuHistory:
        spells = (*self._ended, *self._current.values())
        return GpuHistory(spells=sorted(spells, key=lambda spell: spell.since))


class _Agent:
    def __init__(self) -> None:
        self._report = GpuReport(state="Starting", message="The first sample is being taken.")
        self._history = MemoryHistory()

    async def poll(self, sampler: GpuSampler, interval_seconds: float) -> None:
        while True:
            report = await sampler.sample()
            if _in_brief(report) != _in_brief(self._report):
                _log.info("%s", _in_brief(report))
            self._report = report
            self._history.add(report, datetime.now(UTC))
            intervals = 1 if report.state == "Ok" else _INTERVALS_AFTER_ERROR
            await asyncio.sleep(intervals * interval_seconds)

    async def respond(self, request: web.Request) -> web.Response:
        if request.path == "/healthz":
            # A restart fixes no driver, so every state is healthy.
            return web.Response(text=f"{self._report.state}\n")
        if request.path == "/metrics":
            body = generate_latest(ReportMetrics(self._report))
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
        record = self._history.record() if request.path == HISTORY_PATH else self._report
        return web.json_response(record.to_json())


async def serve(sampler: GpuSampler, host: str, port: int, interval_seconds: float) -> None:
    agent, application, stop = _Agent(), web.Application(), asyncio.Event()
    for path in ("/healthz", "/metrics", REPORT_PATH, HISTORY_PATH):
        application.router.add_get(path, agent.respond)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    server = listening(application, host, port, "--host or --port")
    # If the sampling dies the process ends, so no stale report is ever served.
    async with aclosing(sampler), server, asyncio.TaskGroup() as tasks:
        polling = tasks.create_task(agent.poll(sampler, interval_seconds))
        await stop.wait()
        polling.cancel()


def _in_brief(report: GpuReport) -> str:
    states = ", ".join(f"{gpu.label} {gpu.state}" for gpu in report.gpus)
    return f"{report.state}: {report.message or states}"
