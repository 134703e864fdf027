"""The requests that gain one token a step, kept so that a step need not visit them."""

import heapq
from dataclasses import dataclass
from itertools import count

from ullage.simulation.engine_spec import CacheCost
from ullage.simulation.request import Request


@dataclass(slots=True, eq=False)
class Job:
    """A request inside an engine. While it is in the batch, its counts date from `joined_step`."""

    request: Request
    computed_tokens: int = 0
    generated_tokens: int = 0
    joined_step: int | None = None
    unreported_preemptions: int = 0
    shared_blocks: int = 0
    """The blocks of its prefix that others can share."""

    @property
    def known_tokens(self) -> int:
        return self.request.prompt_tokens + self.generated_tokens


class Batch:
    def __init__(self, cost: CacheCost) -> None:
        self.step = 0
        self.read_bytes = 0
        """The cache of all members, with a shared block counted for each."""
        self.growth_bytes = 0
        """What the next step adds to that."""
        self._cost = cost
        self._entry_by_job: dict[Job, int] = {}
        self._entries = count()
        # The steps at which a member ends or fills its window. Former members' are skipped.
        self._changes: list[tuple[int, int, Job]] = []

    def __len__(self) -> int:
        return len(self._entry_by_job)

    def add(self, job: Job) -> None:
        job.joined_step = self.step
        entry = self._entry_by_job[job] = next(self._entries)
        self.read_bytes += self._cost.held_bytes(job.computed_tokens)
        self.growth_bytes += self._cost.added_bytes(job.computed_tokens, 1)
        steps = job.request.output_tokens - job.generated_tokens
        heapq.heappush(self._changes, (self.step + steps, entry, job))
        if 0 < (window_steps := self._cost.window_tokens - job.computed_tokens) < steps:
            heapq.heappush(self._changes, (self.step + window_steps, entry, job))

    def pop_newest(self) -> Job:
        job = next(reversed(self._entry_by_job))
        self._remove(job)
        return job

    def steps_until_change(self) -> int:
        while self._entry_by_job.get(self._changes[0][2]) != self._changes[0][1]:
            heapq.heappop(self._changes)
        return self._changes[0][0] - self.step

    def advance(self, steps: int) -> list[Job]:
        """By at most `steps_until_change`. Returns the members that ended."""
        self.step += steps
        self.read_bytes += steps * self.growth_bytes
        ended = []
        while self._changes and self._changes[0][0] <= self.step:
            _, entry, job = heapq.heappop(self._changes)
            if self._entry_by_job.get(job) != entry:
                continue
            self._bring_up_to_date(job)
            if job.computed_tokens == self._cost.window_tokens:
                self.growth_bytes -= self._cost.window_token_bytes
            if job.generated_tokens == job.request.output_tokens:
                self._remove(job)
                ended.append(job)
        return ended

    def _remove(self, job: Job) -> None:
        self._bring_up_to_date(job)
        job.joined_step = None
        del self._entry_by_job[job]
        self.read_bytes -= self._cost.held_bytes(job.computed_tokens)
        self.growth_bytes -= self._cost.added_bytes(job.computed_tokens, 1)

    def _bring_up_to_date(self, job: Job) -> None:
        assert job.joined_step is not None
        steps, job.joined_step = self.step - job.joined_step, self.step
        job.computed_tokens += steps
        job.generated_tokens += steps
