"""Asks the engine how long prompts are."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from ullage.gateway.http.routes import COUNT_TOKENS, MESSAGES, TOKENIZE, Route
from ullage.gateway.intake.documents import work_on
from ullage.gateway.intake.renderings import Rendering, Uncertainty, render

Tokenize = Callable[[str, bytes], Awaitable[bytes | None]]
"""POSTs a body to a path on some replica. None when no 200 is to be had."""

_CALLS_AT_ONCE = 8
# The answer also lists every token, which is not worth parsing.
_COUNT = re.compile(rb'"(?:count|input_tokens)": ?(\d{1,12})\b')


@dataclass(frozen=True, slots=True)
class TokenCount:
    tokens: int
    """As a current engine with default flags renders the prompt."""
    least_tokens: int
    """As any engine does. Other renderings are tried only while it is over the ceiling."""
    whole: bool = True

    def __str__(self) -> str:
        exact = self.whole and self.least_tokens == self.tokens
        return f"{'' if exact else 'at least '}{self.least_tokens} tokens"


async def count_prompts(
    tokenize: Tokenize, route: Route, body: bytes, indexes: list[int], ceiling_tokens: float
) -> dict[int, TokenCount]:
    """Counts these prompts until one is over the ceiling, or the engine gives no count."""
    if route is MESSAGES:
        tokens = await _ask(tokenize, COUNT_TOKENS, body)
        return {} if tokens is None else {0: TokenCount(tokens, tokens)}
    renderings = await work_on(body, partial(render, route, indexes, Uncertainty.NONE))
    counts: dict[int, TokenCount] = {}
    for start in range(0, len(indexes), _CALLS_AT_ONCE):
        batch = renderings[start : start + _CALLS_AT_ONCE]
        answers = await asyncio.gather(*(_ask(tokenize, TOKENIZE, each.body) for each in batch))
        for index, rendering, tokens in zip(indexes[start:], batch, answers, strict=False):
            if tokens is None:
                continue
            counts[index] = TokenCount(tokens, tokens, rendering.whole)
            if tokens > ceiling_tokens:
                least = await _least(tokenize, route, body, index, rendering, tokens)
                counts[index] = TokenCount(tokens, least, rendering.whole)
                return counts
        if None in answers:
            break
    return counts


async def _least(
    tokenize: Tokenize, route: Route, body: bytes, index: int, rendering: Rendering, tokens: int
) -> int:
    for dropped in map(Uncertainty, range(1, rendering.uncertainties.value + 1)):
        if dropped in rendering.uncertainties:
            (other,) = await work_on(body, partial(render, route, [index], dropped))
            tokens = min(tokens, await _ask(tokenize, TOKENIZE, other.body) or 0)
    return tokens


async def _ask(tokenize: Tokenize, route: Route, body: bytes) -> int | None:
    answer = await tokenize(route.path, body)
    found = _COUNT.search(answer) if answer else None
    # A server that counts only plain prompts finds none in a conversation.
    return (int(found[1]) or None) if found else None
