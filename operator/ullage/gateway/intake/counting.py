"""Asks the engine how long prompts are, and refuses those that are too long."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from ullage.gateway.http.errors import Rejection
from ullage.gateway.http.routes import COUNT_TOKENS, MESSAGES, TOKENIZE, Route
from ullage.gateway.intake.demand import RequestDemand
from ullage.gateway.intake.json_body import work_on
from ullage.gateway.intake.tokenize_requests import Rendering, VersionDependent, render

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


async def count_prompts(
    tokenize: Tokenize, route: Route, body: bytes, indexes: list[int], ceiling_tokens: float
) -> dict[int, TokenCount]:
    """Counts these prompts until one is over the ceiling, or the engine gives no count."""
    if route is MESSAGES:
        tokens = await _ask(tokenize, COUNT_TOKENS, body)
        return {} if tokens is None else {0: TokenCount(tokens, tokens)}
    renderings = await work_on(body, partial(render, route, indexes, VersionDependent.NONE))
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
    for dropped in map(VersionDependent, range(1, rendering.uncertainties.value + 1)):
        if dropped in rendering.uncertainties:
            (other,) = await work_on(body, partial(render, route, [index], dropped))
            tokens = min(tokens, await _ask(tokenize, TOKENIZE, other.body) or 0)
    return tokens


async def _ask(tokenize: Tokenize, route: Route, body: bytes) -> int | None:
    answer = await tokenize(route.path, body)
    found = _COUNT.search(answer) if answer else None
    # A server that counts only plain prompts finds none in a conversation.
    return (int(found[1]) or None) if found else None


class LimitKind(Enum):
    CONTEXT_LESS_OUTPUT = auto()
    MAX_INPUT = auto()
    PROMPT_LOGPROBS = auto()


@dataclass(slots=True)
class Ceiling:
    """The longest that a prompt may be."""

    tokens: int
    kind: LimitKind

    def check(self, demand: RequestDemand, counts: dict[int, TokenCount]) -> None:
        if (tokens := demand.kv_transfer_tokens) > self.tokens:
            raise self._refusal(f"your prompt has {tokens} tokens", "kv_transfer_params")
        for index, count in counts.items():
            if count.least_tokens > self.tokens:
                which = f"the prompt at index {index}" if demand.prompts[1:] else "your prompt"
                exact = count.whole and count.least_tokens == count.tokens
                length = f"{'' if exact else 'at least '}{count.least_tokens} tokens"
                raise self._refusal(f"{which} has {length}", demand.param)

    def _refusal(self, counted: str, param: str) -> Rejection:
        if self.kind is LimitKind.PROMPT_LOGPROBS:
            message = (
                f"Log probabilities are given for prompts of up to {self.tokens} tokens, but "
                f"{counted}. Shorten it, or leave out `prompt_logprobs` and `echo`."
            )
            return Rejection(400, "prompt_logprobs_too_long", message, "prompt_logprobs")
        if self.kind is LimitKind.CONTEXT_LESS_OUTPUT:
            limit = f"{self.tokens + 1} tokens, of which the output needs at least one"
        else:
            limit = f"{self.tokens} tokens of input"
        message = (
            f"This model's maximum context length is {limit}. However, {counted}. "
            "Please shorten it."
        )
        return Rejection(400, "context_length_exceeded", message, param)
