"""From a request's bytes to a refusal, or to a ticket and the bytes to send."""

from dataclasses import dataclass, field
from functools import partial

from ullage.admission.ticket import Ticket
from ullage.gateway.intake.answers import Usage
from ullage.gateway.intake.caps import with_cap, with_cap_added
from ullage.gateway.intake.counting import Count, Counter, Tokenize
from ullage.gateway.intake.demand import Demand, read_demand
from ullage.gateway.intake.documents import dump, parse, work_on
from ullage.gateway.intake.estimates import Estimator
from ullage.gateway.intake.lengths import (
    booked_output_tokens,
    cap_for,
    ceiling_for,
    check_lengths,
    is_countable,
    needed_context_tokens,
    shortest_tokens,
)
from ullage.gateway.intake.limits import Cause, Ceiling, Limits
from ullage.gateway.intake.prompts import Prompt
from ullage.gateway.intake.routes import COMPLETIONS, Route


@dataclass(slots=True)
class Examined:
    ticket: Ticket
    body: bytes
    """The very bytes that came, unless the output had to be capped."""
    capped_output_tokens: int | None = None
    prompts: int = 1
    measured: list[Prompt] = field(default_factory=list)
    """The prompts that the answer's usage will count. Empty when it will count something else."""


class Intake:
    def __init__(
        self, limits: Limits, tokenize: Tokenize, count_message_tokens: Tokenize | None = None
    ) -> None:
        """`tokenize` POSTs to /tokenize, and `count_message_tokens` to /v1/messages/count_tokens.

        Without the latter, /v1/messages is admitted on an estimate, whatever its length.
        """
        self._limits = limits
        self._counter = Counter(tokenize, count_message_tokens)
        self._estimator = Estimator()

    async def examine(
        self, route: Route, body: bytes, client: str, max_model_len: int | None
    ) -> Examined:
        """Raises Rejection. `max_model_len` is the largest among the replicas."""
        demand = await work_on(body, partial(read_demand, route, self._limits))
        if not route.takes_cache:
            return Examined(Ticket(client, 0, 0, body_bytes=len(body), streamed=False), body)

        cap_tokens = cap_for(self._limits, route, demand)
        ceiling = ceiling_for(self._limits, route, demand, cap_tokens, max_model_len)
        # Older engines refuse a prompt and a stated maximum that together exceed the context,
        # so no maximum is added where the context ends the output first.
        crowded_tokens = None
        if cap_tokens and max_model_len and demand.output_tokens is None:
            crowded_tokens = max_model_len - cap_tokens
        counts = await self._count(route, body, demand, ceiling, crowded_tokens, max_model_len)
        if ceiling:
            check_lengths(demand, counts, ceiling)
        if crowded_tokens is not None and shortest_tokens(demand, counts) > crowded_tokens:
            cap_tokens = None
        if cap_tokens:
            rewrite = with_cap_added if demand.output_unmentioned else with_cap
            body = await work_on(body, partial(rewrite, route, cap_tokens))

        ticket = Ticket(
            client,
            self._prompt_tokens(demand, counts, max_model_len),
            booked_output_tokens(route, cap_tokens or demand.output_tokens, max_model_len),
            demand.sequences,
            needed_context_tokens(route, demand, counts),
            len(body),
            demand.prefix,
            demand.streamed,
        )
        as_measured = demand.truncate_to_tokens is None and not (
            demand.unseen_prompts or demand.handed_over_tokens
        )
        prompts = len(demand.prompts) + (demand.unseen_prompts if route is COMPLETIONS else 0)
        measured = demand.prompts if as_measured else []
        return Examined(ticket, body, cap_tokens, max(1, prompts), measured)

    def learn(self, examined: Examined, usage: Usage) -> None:
        self._estimator.learn(examined.measured, usage.prompt_tokens)
        if len(examined.measured) == 1:
            self._estimator.learn_template(examined.measured[0], usage.prompt_tokens)

    async def _count(
        self,
        route: Route,
        body: bytes,
        demand: Demand,
        ceiling: Ceiling | None,
        crowded_tokens: int | None,
        context_tokens: int | None,
    ) -> dict[int, Count]:
        """The length of each prompt that has token ids, or that its bound does not clear."""
        thresholds = [ceiling.tokens] if ceiling else []
        if crowded_tokens is not None and crowded_tokens > 0:
            thresholds.append(crowded_tokens)
        # Media has no bound. The engine holds it to the context, but to no limit of the gateway's.
        counts_media = ceiling and ceiling.cause in (Cause.MAX_INPUT, Cause.PROMPT_LOGPROBS)
        counts, unclear = {}, []
        for index, prompt in enumerate(demand.prompts):
            if prompt.token_ids is not None:
                counts[index] = Count(prompt.token_ids, prompt.token_ids)
            elif thresholds and is_countable(prompt, context_tokens):
                bound = self._estimator.bound_tokens(prompt)
                uncleared = bound is None or bound > min(thresholds)
                if uncleared or (prompt.media_items and (counts_media or crowded_tokens)):
                    unclear.append(index)
        if unclear:
            ceiling_tokens = ceiling.tokens if ceiling else None
            counts |= await self._counter.count(route, body, unclear, ceiling_tokens)
            for index in unclear:
                count = counts.get(index)
                if count and count.whole:
                    self._estimator.learn_template(demand.prompts[index], count.tokens)
                    if count.tokens <= (ceiling_tokens or count.tokens):
                        self._estimator.learn([demand.prompts[index]], count.tokens)
        return counts

    def _prompt_tokens(
        self, demand: Demand, counts: dict[int, Count], context_tokens: int | None
    ) -> int:
        kept = [context_tokens, demand.truncate_to_tokens]
        longest_tokens = min((tokens for tokens in kept if tokens and tokens > 0), default=None)
        total = 0
        for index, prompt in enumerate(demand.prompts):
            count = counts.get(index)
            tokens = count.tokens if count else 0
            # Older engines count only a placeholder for each image.
            if not count or not count.whole or prompt.media_items:
                tokens = max(tokens, self._estimator.estimate_tokens(prompt))
            total += min(tokens, longest_tokens or tokens)
        # What cannot be seen is booked as if it filled half of what it could.
        unseen_tokens = demand.unseen_prompts * (longest_tokens or 0) // 2
        return max(total, unseen_tokens, demand.handed_over_tokens, 1)


def for_overflow(examined: Examined, model: str) -> bytes:
    return dump(parse(examined.body) | {"model": model})
