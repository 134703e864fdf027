"""Runs the steps, until the last or until something ends the test."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Protocol

from ullage.api.refusal import Refusal
from ullage.api.units import counted
from ullage.loadtest.ceiling import BUSY_GENERATOR_SHARE
from ullage.loadtest.client import Client
from ullage.loadtest.crowd import Crowd
from ullage.loadtest.figures import Window, marks_of, step_of, tokens_per_event
from ullage.loadtest.flight import Flight
from ullage.loadtest.misses import SERVER_FAILED, misses_of
from ullage.loadtest.notes import step_notes
from ullage.loadtest.records import Ending, LatencyTarget, LoadReport, Step
from ullage.loadtest.sampler import Sampler
from ullage.loadtest.samples import with_ooms, with_server_figures
from ullage.loadtest.survey import Survey, survey
from ullage.loadtest.target import Target
from ullage.loadtest.verdict import totals_of, verdict_of
from ullage.loadtest.workload import Workload

_TICK_SECONDS = 0.5
_SAMPLES_A_STEP, _SAMPLE_PAUSES_SECONDS = 20, (0.05, 0.5)
_SECONDS_FOR_A_CRASH_TO_SHOW = 15


@dataclass(frozen=True)
class Order:
    users: Sequence[int]
    step_seconds: float
    workload: Workload
    target: LatencyTarget
    most_seconds: float
    most_requests: int
    stall_seconds: float
    keep_going: bool = False
    model: str | None = None


class Progress(Protocol):
    def begin(self, users: int, seconds: float) -> None: ...

    def tick(
        self,
        elapsed_seconds: float,
        answered: int,
        failed: int,
        output_tokens_per_second: float | None,
    ) -> None: ...

    def finish(self, step: Step) -> None: ...


async def run_ramp(target: Target, order: Order, key: str | None, progress: Progress) -> LoadReport:
    """Cancelled during its steps, it returns the report of those that had finished."""
    started, deadline = datetime.now(UTC), time.perf_counter() + order.most_seconds
    async with Client.open(key, order.stall_seconds) as client:
        try:
            async with asyncio.timeout(order.most_seconds):
                found = await survey(client, target, order.model, order.workload)
        except TimeoutError:
            message = "The first requests took all of --max-seconds. Raise it, or check the server."
            raise Refusal("NotServing", message) from None
        ramp = _Ramp(client, target, found, order, progress)
        ending, message = await ramp.run(deadline)
    known = {
        "model": found.model,
        "max_model_len": found.context_tokens,
        "kv_cache_tokens": ramp.sampler.cache_tokens or target.subject.kv_cache_tokens,
    }
    subject = target.subject.model_copy(update=known)
    return LoadReport(
        started=started,
        version=version("ullage"),
        subject=subject,
        workload=found.workload.in_words(),
        target=order.target,
        steps=ramp.steps,
        totals=totals_of(ramp.steps),
        ending=ending,
        ending_message=message,
        verdict=verdict_of(ramp.steps, subject, order.target, found.workload),
        notes=[*target.notes, *found.notes, *step_notes(ramp.steps), *ramp.sampler.gaps],
    )


class _Ramp:
    def __init__(
        self, client: Client, target: Target, found: Survey, order: Order, progress: Progress
    ) -> None:
        self._order = order
        self._progress = progress
        self._crowd = Crowd(client, target.base_urls, found, order.most_requests)
        self._tokens_per_event = tokens_per_event([found.warm_up], 1)
        self._request_seconds = _request_seconds(found.warm_up, found.workload)
        self.sampler = Sampler(target)
        self.steps: list[Step] = []

    async def run(self, deadline: float) -> tuple[Ending, str]:
        shortest, longest = _SAMPLE_PAUSES_SECONDS
        pause_seconds = max(shortest, min(longest, self._order.step_seconds / _SAMPLES_A_STEP))
        await self.sampler.look()
        sampling = asyncio.create_task(self.sampler.keep_looking(pause_seconds))
        try:
            return await self._climb(deadline)
        except asyncio.CancelledError:
            return "stopped", f"Stopped after {counted(len(self.steps), 'finished step')}."
        finally:
            sampling.cancel()
            await self._crowd.leave()

    async def _climb(self, deadline: float) -> tuple[Ending, str]:
        order = self._order
        for users in order.users:
            at = f"at {counted(users, 'user')}"
            joining_seconds = min(self._request_seconds, order.step_seconds / 2)
            if time.perf_counter() + joining_seconds + order.step_seconds > deadline:
                return "timeLimit", f"--max-seconds left no time for the step {at}."
            step = await self._measure(users, joining_seconds)
            halt = self._crowd.halted.result() if self._crowd.halted.done() else None
            if halt == "requestLimit":
                if step.requests and step.seconds >= order.step_seconds / 2:
                    self._keep(step)
                return halt, f"All {order.most_requests:,} of --max-requests were sent {at}."
            if halt or (step.errors and not step.requests and not step.output_tokens_per_second):
                await self._keep_last(step, SERVER_FAILED)
                return "serverFailed", f"The server failed {at}: {next(iter(step.error_counts))}"
            if users == order.users[-1] or (misses_of(step, order.target) and not order.keep_going):
                await self._keep_last(step)
                break
            self._keep(step)
        if missed := next((step for step in self.steps if step.misses), None):
            at = f"at {counted(missed.users, 'user')}"
            return "targetMissed", f"The target was missed {at}: {'; '.join(missed.misses)}."
        return "finished", "Every step met the target."

    async def _measure(self, users: int, joining_seconds: float) -> Step:
        crowd, step_seconds = self._crowd, self._order.step_seconds
        self._progress.begin(users, joining_seconds + step_seconds)
        began_at, cpu_seconds = time.perf_counter(), time.process_time()
        window = Window(began_at, began_at, began_at, marks_of(crowd.flying), [], 1)
        crowd.grow_to(users, joining_seconds)
        await self._watch(window, joining_seconds)
        if not crowd.halted.done():
            window = replace(window, opened_at=time.perf_counter(), marks=marks_of(crowd.flying))
            cpu_seconds = time.process_time()
            await self._watch(window, step_seconds)
        window = self._until_now(window)
        cpu_share = (time.process_time() - cpu_seconds) / window.seconds
        crowd.ended = []
        self._tokens_per_event = window.tokens_per_event
        step = step_of(users, window, self._order.target)
        if step.latency_seconds:
            self._request_seconds = step.latency_seconds.mean
        step = with_server_figures(step, self.sampler.take(), window.opened_at)
        notes = list(step.notes)
        if cpu_share >= BUSY_GENERATOR_SHARE:
            notes.append("The test itself used a whole core, so the server may be able to do more.")
        if crowd.halted.done():
            notes = ["The step was cut short."]
        return step.model_copy(update={"generator_cpu_share": cpu_share, "notes": notes})

    async def _watch(self, window: Window, seconds: float) -> None:
        until, halted = window.opened_at + seconds, self._crowd.halted
        while not halted.done() and (left_seconds := until - time.perf_counter()) > 0:
            await asyncio.wait([halted], timeout=min(_TICK_SECONDS, left_seconds + 0.001))
            now = self._until_now(window)
            failed = sum(flight.outcome != "answered" for flight in self._crowd.ended)
            speed = now.output_tokens / now.seconds
            answered = len(self._crowd.ended) - failed
            self._progress.tick(now.closed_at - now.began_at, answered, failed, speed or None)

    def _until_now(self, window: Window) -> Window:
        crowd = self._crowd
        return replace(
            window,
            closed_at=time.perf_counter(),
            flights=[*crowd.ended, *crowd.flying],
            tokens_per_event=tokens_per_event(crowd.ended, self._tokens_per_event),
        )

    def _keep(self, step: Step, *other_misses: str) -> None:
        misses = [*other_misses, *misses_of(step, self._order.target)]
        self.steps.append(step.model_copy(update={"misses": misses}))
        self._progress.finish(self.steps[-1])

    async def _keep_last(self, step: Step, *other_misses: str) -> None:
        """Why an engine ended shows only some seconds after its requests have failed."""
        await self._crowd.leave()
        judged, until = step, time.perf_counter() + _SECONDS_FOR_A_CRASH_TO_SHOW
        try:
            is_open = step.errors > 0 and self.sampler.ooms is not None
            while is_open and not judged.ooms and time.perf_counter() < until:
                await asyncio.sleep(_SAMPLE_PAUSES_SECONDS[0])
                if self.sampler.samples[1:]:
                    judged = with_ooms(step, self.sampler.samples)
        finally:
            self._keep(judged, *other_misses)


def _request_seconds(warm_up: Flight, workload: Workload) -> float:
    """A first guess at how long the workload's requests take."""
    first_at = warm_up.first_token_at or warm_up.sent_at
    answer_seconds = (warm_up.last_token_at or first_at) - first_at
    scale = workload.mean_output_tokens / warm_up.asked.output_tokens
    return first_at - warm_up.sent_at + answer_seconds * scale
