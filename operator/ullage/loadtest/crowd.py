"""Users who each send their next request as soon as the last has ended."""

import asyncio
import random
import time
from collections.abc import Sequence
from typing import Literal

from ullage.loadtest.client import Client
from ullage.loadtest.flight import Flight
from ullage.loadtest.survey import Survey

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5
_FEWEST_FAILURES_OF_A_DEAD_SERVER = 5


class Crowd:
    """Users stay from step to step, so that a step starts from a server in its stride."""

    def __init__(
        self, client: Client, base_urls: Sequence[str], survey: Survey, most_requests: int
    ) -> None:
        self._client = client
        self._urls = [url + survey.dialect.path for url in base_urls]
        self._survey = survey
        self._most_requests = most_requests
        self._draws = survey.workload.draws()
        self._users: list[asyncio.Task[None]] = []
        self._failures_in_a_row = 0
        self._first_failure_at = 0.0
        self.flying: set[Flight] = set()
        self.ended: list[Flight] = []
        self.halted: asyncio.Future[Literal["serverFailed", "requestLimit"]] = asyncio.Future()

    def grow_to(self, users: int, over_seconds: float) -> None:
        """Users who began together would read their prompts together for ever after."""
        present = len(self._users)
        for index in range(present, users):
            delay_seconds = over_seconds * (index - present) / (users - present)
            user = asyncio.create_task(
                self._use(self._urls[index % len(self._urls)], delay_seconds)
            )
            user.add_done_callback(self._pass_on_crash)
            self._users.append(user)

    async def leave(self) -> None:
        for user in self._users:
            user.cancel()
        await asyncio.gather(*self._users, return_exceptions=True)

    async def _use(self, url: str, delay_seconds: float) -> None:
        await asyncio.sleep(delay_seconds)
        survey, pause_seconds = self._survey, _FIRST_PAUSE_SECONDS
        while self._client.sent_requests < self._most_requests:
            asked = next(self._draws)
            text = survey.prompts.write(asked.input_tokens)
            body = survey.dialect.request(survey.model, text, asked.output_tokens)
            flight = Flight(asked, time.perf_counter())
            self.flying.add(flight)
            await self._client.fly(flight, url, body)
            self.flying.remove(flight)
            self.ended.append(flight)
            self._watch_for_death(flight)
            if flight.outcome == "answered":
                pause_seconds = _FIRST_PAUSE_SECONDS
            else:
                wait_seconds = max(flight.retry_after_seconds or 0, pause_seconds)
                await asyncio.sleep(wait_seconds * random.uniform(1, 1.25))
                pause_seconds = min(2 * pause_seconds, _LONGEST_PAUSE_SECONDS)
        self._halt("requestLimit")

    def _watch_for_death(self, flight: Flight) -> None:
        if flight.outcome == "answered":
            self._failures_in_a_row = 0
        elif flight.outcome == "failed":
            if not self._failures_in_a_row:
                self._first_failure_at = time.perf_counter()
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= max(_FEWEST_FAILURES_OF_A_DEAD_SERVER, len(self._users)):
                self._failures_in_a_row = 0
                since = self._first_failure_at
                if not any((each.last_token_at or 0) > since for each in self.flying):
                    self._halt("serverFailed")

    def _halt(self, why: Literal["serverFailed", "requestLimit"]) -> None:
        if not self.halted.done():
            self.halted.set_result(why)

    def _pass_on_crash(self, user: asyncio.Task[None]) -> None:
        """A step that had lost a user would report a load that it never applied."""
        if not user.cancelled() and (error := user.exception()) and not self.halted.done():
            self.halted.set_exception(error)
