"""A replica's KV cache: what requests hold, what they share, and what lingers after them."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

from ullage.simulation.engine_spec import CacheCost
from ullage.simulation.request import PREFIX_BLOCK_TOKENS


@dataclass(slots=True, eq=False)
class Holding:
    """One request's part of the cache."""

    prefix: tuple[int, ...]
    shared_blocks: int = 0


class Hit(NamedTuple):
    tokens: int
    blocks: int
    in_use_bytes: int
    """The part that other requests hold, which takes no more room."""


class Cache:
    def __init__(self, size_bytes: int, cost: CacheCost) -> None:
        self.free_bytes = size_bytes
        self._cost = cost
        self._block_bytes = PREFIX_BLOCK_TOKENS * cost.token_bytes
        self._users_by_block: dict[int, int] = {}
        # Free, but not yet overwritten; oldest first. A Holding stands for its unshared tail, so
        # that a preempted request recomputes only what it lost.
        self._lingering: OrderedDict[int | Holding, int] = OrderedDict()
        self._lingering_bytes = 0

    def look_up(self, holding: Holding) -> Hit:
        blocks = in_use = 0
        for block in holding.prefix:
            if block in self._users_by_block:
                in_use += 1
            elif self._lingering.get(block) != self._block_bytes:
                break
            blocks += 1
        tokens = blocks * PREFIX_BLOCK_TOKENS
        if blocks == holding.shared_blocks and self._cost.token_bytes:
            tokens += self._lingering.get(holding, 0) // self._cost.token_bytes
        return Hit(tokens, blocks, in_use * self._block_bytes)

    def claim(self, holding: Holding, hit: Hit) -> None:
        self._forget(holding)
        holding.shared_blocks = 0
        self.extend(holding, 0, hit.tokens)

    def extend(self, holding: Holding, tokens: int, new_tokens: int) -> None:
        """Grows it from `tokens`, and offers the blocks that this completes to others."""
        tokens_after = tokens + new_tokens
        new_bytes = self._cost.held_bytes(tokens_after) - self._cost.held_bytes(tokens)
        for block in holding.prefix[holding.shared_blocks : tokens_after // PREFIX_BLOCK_TOKENS]:
            users = self._users_by_block.get(block, 0)
            if users:
                new_bytes -= self._block_bytes
            else:
                self._forget(block)
            self._users_by_block[block] = users + 1
            holding.shared_blocks += 1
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

    def release(self, holding: Holding, tokens: int) -> None:
        """The end goes first, so that the beginning, which more prompts share, lasts longest."""
        shared_bytes = holding.shared_blocks * self._block_bytes
        self.free_bytes += self._cost.held_bytes(tokens) - shared_bytes
        self._leave(holding, tokens * self._cost.token_bytes - shared_bytes)
        for block in reversed(holding.prefix[: holding.shared_blocks]):
            if users := self._users_by_block.pop(block) - 1:
                self._users_by_block[block] = users
            else:
                self.free_bytes += self._block_bytes
                self._leave(block, self._block_bytes)

    def _leave(self, key: int | Holding, size_bytes: int) -> None:
        self._lingering[key] = size_bytes
        self._lingering_bytes += size_bytes

    def _forget(self, key: int | Holding) -> None:
        self._lingering_bytes -= self._lingering.pop(key, 0)
