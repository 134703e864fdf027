"""A replica's KV cache: what requests hold, what they share, and what lingers after them."""

from collections import OrderedDict

from ullage.simulation.batch import Job
from ullage.simulation.engine_spec import CacheCost
from ullage.simulation.request import PREFIX_BLOCK_TOKENS


class Cache:
    def __init__(self, size_bytes: int, cost: CacheCost) -> None:
        self.free_bytes = size_bytes
        self._cost = cost
        self._block_bytes = PREFIX_BLOCK_TOKENS * cost.token_bytes
        self._users_by_block: dict[int, int] = {}
        # Free, but not yet overwritten; oldest first. A job stands for its unshared tail, so
        # that a preempted request recomputes only what it lost.
        self._lingering: OrderedDict[int | Job, int] = OrderedDict()
        self._lingering_bytes = 0

    def admit(self, job: Job) -> bool:
        """Gives it what is cached of its prompt, unless the rest would not fit."""
        blocks = in_use_bytes = 0
        for block in job.request.shareable_prefix:
            if block in self._users_by_block:
                in_use_bytes += self._block_bytes
            elif self._lingering.get(block) != self._block_bytes:
                break
            blocks += 1
        if self._cost.held_bytes(job.known_tokens) - in_use_bytes > self.free_bytes:
            return False
        tokens = blocks * PREFIX_BLOCK_TOKENS
        if blocks == job.shared_blocks and self._cost.token_bytes:
            tokens += self._lingering.get(job, 0) // self._cost.token_bytes
        self._forget(job)
        job.shared_blocks = job.computed_tokens = 0
        self.extend(job, tokens)
        return True

    def extend(self, job: Job, new_tokens: int) -> None:
        """Computes more of it, and offers the blocks that this completes to others."""
        new_bytes = self._cost.added_bytes(job.computed_tokens, new_tokens)
        job.computed_tokens += new_tokens
        whole_blocks = job.computed_tokens // PREFIX_BLOCK_TOKENS
        for block in job.request.shareable_prefix[job.shared_blocks : whole_blocks]:
            users = self._users_by_block.get(block, 0)
            if users:
                new_bytes -= self._block_bytes
            else:
                self._forget(block)
            self._users_by_block[block] = users + 1
            job.shared_blocks += 1
        self.take(new_bytes)

    def take(self, new_bytes: int) -> None:
        self.free_bytes -= new_bytes
        while (excess_bytes := self._lingering_bytes - self.free_bytes) > 0:
            oldest = next(iter(self._lingering))
            if self._lingering[oldest] <= excess_bytes:
                self._forget(oldest)
            else:
                self._lingering[oldest] -= excess_bytes
                self._lingering_bytes -= excess_bytes

    def release(self, job: Job) -> None:
        """The end goes first, so that the beginning, which more prompts share, lasts longest."""
        shared_bytes = job.shared_blocks * self._block_bytes
        self.free_bytes += self._cost.held_bytes(job.computed_tokens) - shared_bytes
        self._leave(job, job.computed_tokens * self._cost.token_bytes - shared_bytes)
        for block in reversed(job.request.prefix[: job.shared_blocks]):
            if users := self._users_by_block.pop(block) - 1:
                self._users_by_block[block] = users
            else:
                self.free_bytes += self._block_bytes
                self._leave(block, self._block_bytes)

    def _leave(self, key: int | Job, size_bytes: int) -> None:
        self._lingering[key] = size_bytes
        self._lingering_bytes += size_bytes

    def _forget(self, key: int | Job) -> None:
        self._lingering_bytes -= self._lingering.pop(key, 0)
