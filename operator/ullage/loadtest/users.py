"""A closed loop: each user sends its next request as soon as the last has ended."""

import asyncio
import random
import time
from dataclasses import replace
from typing import Literal

from ullage.loadtest.analysis.client_stats import StepWindow, tokens_per_event
from ullage.loadtest.client import OpenAIClient
from ullage.loadtest.preflight import Preflight
from ullage.loadtest.stream import RequestRecord
from ullage.loadtest.workload import RequestMix

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5
_FEWEST_FAILURES_OF_A_DEAD_SERVER = 5


class VirtualUsers:
    """Users stay from step to step, so that each step starts from a steady state."""

    def __init__(self, client: OpenAIClient, preflight: Preflight, max_requests: int) -> None:
        self._client, self._prompts, self._max_requests = client, preflight.prompts, max_requests
        self._draws = preflight.mix.draws()
        self._users: list[asyncio.Task[None]] = []
        self._failures_in_a_row = 0
        self._first_failure_at = 0.0
        self._tokens_per_event = tokens_per_event([preflight.warm_up], 1)
        self.request_seconds = _request_seconds(preflight.warm_up, preflight.mix)
        self._in_flight: set[RequestRecord] = set()
        self.ended: list[RequestRecord] = []
        self.halted: asyncio.Future[Literal["serverFailed", "requestLimit"]] = asyncio.Future()

    def grow_to(self, users: int, over_seconds: float) -> None:
        """Staggered, since users who start together stay in lockstep."""
        present = len(self._users)
        for index in range(present, users):
            delay_seconds = over_seconds * (index - present) / (users - present)
            user = asyncio.create_task(self._run_user(delay_seconds))
            user.add_done_callback(self._propagate_error)
            self._users.append(user)

    def open_window(self, began_at: float | None = None) -> StepWindow:
        now = time.perf_counter()
        positions = {r: (r.units, r.last_token_at) for r in self._in_flight if r.last_token_at}
        return StepWindow(began_at or now, now, now, positions, [], self._tokens_per_event)

    def until_now(self, window: StepWindow) -> StepWindow:
        return replace(
            window,
            closed_at=time.perf_counter(),
            requests=[*self.ended, *self._in_flight],
            tokens_per_event=tokens_per_event(self.ended, self._tokens_per_event),
        )

    def close_window(self, window: StepWindow) -> StepWindow:
        """Requests that end from now on belong to the next step."""
        window = self.until_now(window)
        self.ended, self._tokens_per_event = [], window.tokens_per_event
        return window

    async def stop(self) -> None:
        for user in self._users:
            user.cancel()
        await asyncio.gather(*self._users, return_exceptions=True)

    async def _run_user(self, delay_seconds: float) -> None:
        await asyncio.sleep(delay_seconds)
        pause_seconds = _FIRST_PAUSE_SECONDS
        while self._client.sent_requests < self._max_requests:
            lengths = next(self._draws)
            prompt = self._prompts.write(lengths.input_tokens)
            request = RequestRecord(lengths, time.perf_counter())
            self._in_flight.add(request)
            await self._client.send(request, prompt)
            self._in_flight.remove(request)
            self.ended.append(request)
            self._halt_if_server_failed(request)
            if request.outcome == "answered":
                pause_seconds = _FIRST_PAUSE_SECONDS
            else:
                wait_seconds = max(request.retry_after_seconds or 0, pause_seconds)
                await asyncio.sleep(wait_seconds * random.uniform(1, 1.25))
                pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
        self._halt("requestLimit")

    def _halt_if_server_failed(self, request: RequestRecord) -> None:
        if request.outcome == "answered":
            self._failures_in_a_row = 0
        elif request.outcome == "failed":
            if not self._failures_in_a_row:
                self._first_failure_at = time.perf_counter()
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= max(_FEWEST_FAILURES_OF_A_DEAD_SERVER, len(self._users)):
                self._failures_in_a_row = 0
                since = self._first_failure_at
                if not any((each.last_token_at or 0) > since for each in self._in_flight):
                    self._halt("serverFailed")

    def _halt(self, why: Literal["serverFailed", "requestLimit"]) -> None:
        if not self.halted.done():
            self.halted.set_result(why)

    def _propagate_error(self, user: asyncio.Task[None]) -> None:
        """A step that had lost a user would report a load that it never applied."""
        if not user.cancelled() and (error := user.exception()) and not self.halted.done():
            self.halted.set_exception(error)


def _request_seconds(warm_up: RequestRecord, mix: RequestMix) -> float:
    """A first guess at how long the workload's requests take."""
    first_at = warm_up.first_token_at or warm_up.sent_at
    answer_seconds = (warm_up.last_token_at or first_at) - first_at
    _, mean_output_tokens = mix.mean_tokens
    scale = mean_output_tokens / warm_up.lengths.output_tokens
    return first_at - warm_up.sent_at + answer_seconds * scale
