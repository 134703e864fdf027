"""The agent as a service. A request reads the last sample and never waits for the driver."""

import asyncio
import logging
import signal
from datetime import UTC, datetime

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ullage.agent.history import MemoryHistory
from ullage.agent.metrics import ReportMetrics
from ullage.agent.sampler import GpuSampler
from ullage.api.gpu_report import HISTORY_PATH, REPORT_PATH, GpuReport
from ullage.process.listening import listening

_log = logging.getLogger(__name__)
# Each attempt starts a process, and a node without a GPU makes them for ever.
_INTERVALS_AFTER_ERROR = 10


class _Agent:
    def __init__(self) -> None:
        self._report = GpuReport(state="Starting", message="The first sample is being taken.")
        self._history = MemoryHistory()

    def application(self) -> web.Application:
        application = web.Application()
        application.router.add_get("/healthz", self._health)
        application.router.add_get("/metrics", self._metrics)
        application.router.add_get(REPORT_PATH, self._latest)
        application.router.add_get(HISTORY_PATH, self._intervals)
        return application

    async def poll(self, sampler: GpuSampler, interval_seconds: float) -> None:
        while True:
            report = await sampler.sample()
            if _in_brief(report) != _in_brief(self._report):
                _log.info("%s", _in_brief(report))
            self._report = report
            self._history.add(report, datetime.now(UTC))
            intervals = 1 if report.state == "Ok" else _INTERVALS_AFTER_ERROR
            await asyncio.sleep(intervals * interval_seconds)

    async def _health(self, _: web.Request) -> web.Response:
        """A restart fixes no driver, so every state is healthy."""
        return web.Response(text=f"{self._report.state}\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(ReportMetrics(self._report))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _latest(self, _: web.Request) -> web.Response:
        return web.json_response(self._report.to_json())

    async def _intervals(self, _: web.Request) -> web.Response:
        return web.json_response(self._history.record().to_json())


async def serve(sampler: GpuSampler, host: str, port: int, interval_seconds: float) -> None:
    agent, stop = _Agent(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    try:
        # If the sampling dies the process ends, so no stale report is ever served.
        async with (
            listening(agent.application(), host, port, "--host or --port"),
            asyncio.TaskGroup() as tasks,
        ):
            polling = tasks.create_task(agent.poll(sampler, interval_seconds))
            await stop.wait()
            polling.cancel()
    finally:
        await sampler.close()


def _in_brief(report: GpuReport) -> str:
    states = ", ".join(f"{gpu.label} {gpu.state}" for gpu in report.gpus)
    return f"{report.state}: {report.message or states}"
