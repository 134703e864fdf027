"""Runs the steps, until the last or until something ends the test."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Protocol

from ullage.api.refusal import Refusal
from ullage.api.units import counted
from ullage.loadtest.analysis.bottleneck import BUSY_GENERATOR_SHARE
from ullage.loadtest.analysis.client_stats import StepWindow, client_stats
from ullage.loadtest.analysis.server_stats import with_ooms, with_server_stats
from ullage.loadtest.analysis.slo import SERVER_FAILED, find_violations
from ullage.loadtest.analysis.verdict import step_notes, totals_of, verdict_of
from ullage.loadtest.client import OpenAIClient
from ullage.loadtest.preflight import Preflight
from ullage.loadtest.results import Ending, LatencyTarget, LoadReport, StepResult
from ullage.loadtest.sampler import MetricsSampler
from ullage.loadtest.servers.base import ServerUnderTest
from ullage.loadtest.users import VirtualUsers
from ullage.loadtest.workload import RequestMix

_TICK_SECONDS = 0.5
_SAMPLES_A_STEP, _SAMPLE_PAUSES_SECONDS = 20, (0.05, 0.5)
_SECONDS_FOR_A_CRASH_TO_SHOW = 15


@dataclass(frozen=True)
class RampSettings:
    users: Sequence[int]
    step_seconds: float
    mix: RequestMix
    max_seconds: float
    max_requests: int
    stall_seconds: float
    keep_going: bool = False
    model: str = ""


class ProgressListener(Protocol):
    def begin(self, users: int, seconds: float) -> None: ...
    def tick(self, seconds: float, answered: int, failed: int, rate: float | None) -> None: ...
    def finish(self, step: StepResult) -> None: ...


async def run_ramp(
    server: ServerUnderTest,
    settings: RampSettings,
    target: LatencyTarget,
    key: str | None,
    progress: ProgressListener,
) -> LoadReport:
    """Cancelled during its steps, it returns the report of those that had finished."""
    started, deadline = datetime.now(UTC), time.perf_counter() + settings.max_seconds
    client = OpenAIClient(server.root_url, settings.model, key, settings.stall_seconds)
    preflight, sampler = Preflight(client, server.info, settings.mix), MetricsSampler(server)
    async with aclosing(client):
        try:
            prompts, warm_up = await asyncio.wait_for(preflight.run(), settings.max_seconds)
        except TimeoutError:
            message = "The first requests took all of --max-seconds. Raise it, or check the server."
            raise Refusal("NotServing", message) from None
        users = VirtualUsers(client, prompts, preflight.mix, settings.max_requests, warm_up)
        ramp = _Ramp(users, sampler, settings, target, progress)
        ending, message = await ramp.run(deadline)
    cache_tokens = sampler.cache_tokens or server.info.kv_cache_tokens
    info = preflight.info.model_copy(update={"kv_cache_tokens": cache_tokens})
    return LoadReport(
        started=started,
        version=version("ullage"),
        server=info,
        workload=preflight.mix.describe(),
        target=target,
        steps=ramp.steps,
        totals=totals_of(ramp.steps),
        ending=ending,
        ending_message=message,
        verdict=verdict_of(ramp.steps, info, target, preflight.mix),
        notes=[*server.notes, *preflight.notes, *step_notes(ramp.steps), *sampler.warnings],
    )


@dataclass
class _Ramp:
    users: VirtualUsers
    sampler: MetricsSampler
    settings: RampSettings
    target: LatencyTarget
    progress: ProgressListener
    steps: list[StepResult] = field(default_factory=list)

    async def run(self, deadline: float) -> tuple[Ending, str]:
        shortest, longest = _SAMPLE_PAUSES_SECONDS
        pause_seconds = max(shortest, min(longest, self.settings.step_seconds / _SAMPLES_A_STEP))
        await self.sampler.scrape()
        sampling = asyncio.create_task(self.sampler.poll(pause_seconds))
        try:
            return await self._run_steps(deadline)
        except asyncio.CancelledError:
            return "stopped", f"Stopped after {counted(len(self.steps), 'finished step')}."
        finally:
            sampling.cancel()
            await self.users.stop()

    async def _run_steps(self, deadline: float) -> tuple[Ending, str]:
        settings = self.settings
        for users in settings.users:
            at = f"at {counted(users, 'user')}"
            joining_seconds = min(self.users.request_seconds, settings.step_seconds / 2)
            if time.perf_counter() + joining_seconds + settings.step_seconds > deadline:
                return "timeLimit", f"--max-seconds left no time for the step {at}."
            step = await self._measure(users, joining_seconds)
            halt = self.users.halted.result() if self.users.halted.done() else None
            if halt == "requestLimit":
                if step.requests and step.seconds >= settings.step_seconds / 2:
                    self._record(step)
                return halt, f"All {settings.max_requests:,} of --max-requests were sent {at}."
            if halt or (step.errors and not step.requests and not step.output_tokens_per_second):
                await self._record_last(step, SERVER_FAILED)
                return "serverFailed", f"The server failed {at}: {next(iter(step.error_counts))}"
            if users == settings.users[-1] or (
                find_violations(step, self.target) and not settings.keep_going
            ):
                await self._record_last(step)
                break
            self._record(step)
        if missed := next((step for step in self.steps if step.violations), None):
            at = f"at {counted(missed.users, 'user')}"
            return "targetMissed", f"The target was missed {at}: {'; '.join(missed.violations)}."
        return "finished", "Every step met the target."

    async def _measure(self, users: int, joining_seconds: float) -> StepResult:
        step_seconds = self.settings.step_seconds
        self.progress.begin(users, joining_seconds + step_seconds)
        window, cpu_seconds = self.users.open_window(), time.process_time()
        self.users.grow_to(users, joining_seconds)
        await self._wait(window, joining_seconds)
        if not self.users.halted.done():
            window, cpu_seconds = self.users.open_window(window.began_at), time.process_time()
            await self._wait(window, step_seconds)
        window = self.users.close_window(window)
        cpu_share = (time.process_time() - cpu_seconds) / window.seconds
        step = client_stats(users, window, self.target)
        if step.latency_seconds:
            self.users.request_seconds = step.latency_seconds.mean
        step = with_server_stats(step, self.sampler.take(), window.opened_at)
        notes = list(step.notes)
        if cpu_share >= BUSY_GENERATOR_SHARE:
            notes.append("The test itself used a whole core, so the server may be able to do more.")
        if self.users.halted.done():
            notes = ["The step was cut short."]
        return step.model_copy(update={"generator_cpu_share": cpu_share, "notes": notes})

    async def _wait(self, window: StepWindow, seconds: float) -> None:
        until, halted = window.opened_at + seconds, self.users.halted
        while not halted.done() and (left_seconds := until - time.perf_counter()) > 0:
            await asyncio.wait([halted], timeout=min(_TICK_SECONDS, left_seconds + 0.001))
            now = self.users.until_now(window)
            failed = sum(request.outcome != "answered" for request in self.users.ended)
            speed = now.output_tokens / now.seconds
            answered = len(self.users.ended) - failed
            self.progress.tick(now.closed_at - now.began_at, answered, failed, speed or None)

    def _record(self, step: StepResult, *other_violations: str) -> None:
        violations = [*other_violations, *find_violations(step, self.target)]
        self.steps.append(step.model_copy(update={"violations": violations}))
        self.progress.finish(self.steps[-1])

    async def _record_last(self, step: StepResult, *other_violations: str) -> None:
        """Why an engine ended shows only some seconds after its requests have failed."""
        await self.users.stop()
        judged, until = step, time.perf_counter() + _SECONDS_FOR_A_CRASH_TO_SHOW
        try:
            awaits_diagnosis = step.errors > 0 and self.sampler.ooms is not None
            while awaits_diagnosis and not judged.ooms and time.perf_counter() < until:
                await asyncio.sleep(_SAMPLE_PAUSES_SECONDS[0])
                if self.sampler.samples[1:]:
                    judged = with_ooms(step, self.sampler.samples)
        finally:
            self._record(judged, *other_violations)
