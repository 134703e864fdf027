"""Takes samples in a process of its own.

A call into the driver can hang or crash, and a library that was missing or is replaced loads only
in a new process. So the agent itself never loads it.
"""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import aclosing, suppress
from pathlib import Path

from ullage.api.gpu_report import GpuReport
from ullage.api.units import MIB

_EXIT_SECONDS = 1
# Whatever the library leaks in being opened and closed goes with the process.
_SAMPLES_A_PROCESS = 1000


class GpuSampler:
    def __init__(self, proc: Path, timeout_seconds: float) -> None:
        self._command = (sys.executable, "-P", "-m", "ullage.agent.nvml", str(proc))
        self._timeout_seconds = timeout_seconds
        self._child: Process | None = None
        self._samples_left = 0
        self._hung = GpuReport(
            state="Hung",
            message=f"The driver did not answer in {timeout_seconds:g} s. Look for Xid errors in "
            "the node's dmesg.",
        )

    async def sample(self) -> GpuReport:
        if not self._samples_left and not await self.aclose():
            return self._hung
        try:
            async with asyncio.timeout(self._timeout_seconds):
                report = await self._request()
        except TimeoutError:
            report = self._hung
        except (OSError, ValueError):
            message = "The process that calls the driver died. The agent's log may say why."
            report = GpuReport(state="Failed", message=message)
        self._samples_left -= 1
        if report.state != "Ok":
            await self.aclose()
        return report

    async def sample_once(self) -> GpuReport:
        async with aclosing(self):
            return await self.sample()

    async def aclose(self) -> bool:
        """False while the process is stuck in the kernel, where others must not pile up."""
        self._samples_left = 0
        if self._child:
            with suppress(ProcessLookupError):
                self._child.kill()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._child.wait(), _EXIT_SECONDS)
                self._child = None
        return self._child is None

    async def _request(self) -> GpuReport:
        if self._child is None:
            self._samples_left = _SAMPLES_A_PROCESS
            self._child = await asyncio.create_subprocess_exec(
                *self._command, stdin=PIPE, stdout=PIPE, limit=16 * MIB, start_new_session=True
            )
        assert self._child.stdin
        assert self._child.stdout
        self._child.stdin.write(b"\n")
        return GpuReport.model_validate_json(await self._child.stdout.readline())
