"""Asks the engine how long prompts are."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from ullage.gateway.intake.documents import work_on
from ullage.gateway.intake.renderings import Doubt, Rendering, render
from ullage.gateway.intake.routes import MESSAGES, Route

Tokenize = Callable[[bytes], Awaitable[bytes | None]]
"""POSTs a body to one route of some replica. None when no 200 is to be had."""

_CALLS_AT_ONCE = 8
# The answer also lists every token, which is not worth parsing.
_COUNT = re.compile(rb'"(?:count|input_tokens)": ?(\d{1,12})\b')


@dataclass(frozen=True, slots=True)
class Count:
    tokens: int
    """As a current engine with default flags renders the prompt."""
    least_tokens: int
    """As any engine does. Other renderings are tried only while it is over the ceiling."""
    whole: bool = True

    def __str__(self) -> str:
        exact = self.whole and self.least_tokens == self.tokens
        return f"{'' if exact else 'at least '}{self.least_tokens} tokens"


@dataclass(frozen=True)
class Counter:
    tokenize: Tokenize
    count_message_tokens: Tokenize | None

    async def count(
        self, route: Route, body: bytes, indexes: list[int], ceiling_tokens: int | None
    ) -> dict[int, Count]:
        """Counts these prompts until one is over the ceiling, or the engine gives no count."""
        if route is MESSAGES:
            tokens = await _ask(self.count_message_tokens, body)
            return {} if tokens is None else {0: Count(tokens, tokens)}
        renderings = await work_on(body, partial(render, route, indexes, Doubt.NONE))
        counts: dict[int, Count] = {}
        for start in range(0, len(indexes), _CALLS_AT_ONCE):
            batch = renderings[start : start + _CALLS_AT_ONCE]
            answers = await asyncio.gather(*(_ask(self.tokenize, each.body) for each in batch))
            for index, rendering, tokens in zip(indexes[start:], batch, answers, strict=False):
                if tokens is None:
                    continue
                counts[index] = Count(tokens, tokens, rendering.whole)
                if ceiling_tokens is not None and tokens > ceiling_tokens:
                    least = await self._least(route, body, index, rendering, tokens)
                    counts[index] = Count(tokens, least, rendering.whole)
                    return counts
            if None in answers:
                break
        return counts

    async def _least(
        self, route: Route, body: bytes, index: int, rendering: Rendering, tokens: int
    ) -> int:
        for dropped in map(Doubt, range(1, rendering.doubts.value + 1)):
            if dropped in rendering.doubts:
                (other,) = await work_on(body, partial(render, route, [index], dropped))
                tokens = min(tokens, await _ask(self.tokenize, other.body) or 0)
        return tokens


async def _ask(call: Tokenize | None, body: bytes) -> int | None:
    answer = await call(body) if call else None
    found = _COUNT.search(answer) if answer else None
    # A server that counts only plain prompts finds none in a conversation.
    return (int(found[1]) or None) if found else None
