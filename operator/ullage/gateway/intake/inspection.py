"""From a request's bytes to a refusal, or to an admission request and the bytes to send."""

from dataclasses import dataclass, field
from functools import partial

from ullage.admission.ticket import AdmissionRequest
from ullage.gateway.http.routes import COMPLETIONS, Route
from ullage.gateway.intake.caps import with_cap, with_cap_added
from ullage.gateway.intake.counting import TokenCount, Tokenize, count_prompts
from ullage.gateway.intake.demand import RequestDemand, read_demand
from ullage.gateway.intake.documents import work_on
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
from ullage.gateway.intake.limits import Ceiling, LimitKind, Limits
from ullage.gateway.intake.prompts import Prompt


@dataclass(slots=True)
class InspectedRequest:
    """A request that is within the limits."""

    admission: AdmissionRequest
    body: bytes
    """The very bytes that came, unless the output had to be capped."""
    capped_output_tokens: int | None = None
    prompts: int = 1
    measured: list[Prompt] = field(default_factory=list)
    """The prompts that the answer's usage will count. Empty when it will count something else."""


class Intake:
    """Inspects each body, and asks an engine to count a prompt that may be too long."""

    def __init__(self, limits: Limits, tokenize: Tokenize) -> None:
        self._limits = limits
        self._tokenize = tokenize
        self._estimator = Estimator()

    async def inspect(
        self, route: Route, body: bytes, client: str, max_model_len: int | None
    ) -> InspectedRequest:
        """Raises Rejection. `max_model_len` is the largest among the replicas."""
        demand = await work_on(body, partial(read_demand, route, self._limits))
        if not route.takes_cache:
            return InspectedRequest(
                AdmissionRequest(client, 0, 0, body_bytes=len(body), streamed=False), body
            )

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

        admission = AdmissionRequest(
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
        return InspectedRequest(admission, body, cap_tokens, max(1, prompts), measured)

    def learn(self, inspected: InspectedRequest, prompt_tokens: int) -> None:
        """From the usage that the engine reported."""
        self._estimator.learn(inspected.measured, prompt_tokens)
        if len(inspected.measured) == 1:
            self._estimator.learn_template(inspected.measured[0], prompt_tokens)

    async def _count(
        self,
        route: Route,
        body: bytes,
        demand: RequestDemand,
        ceiling: Ceiling | None,
        crowded_tokens: int | None,
        context_tokens: int | None,
    ) -> dict[int, TokenCount]:
        """The length of each prompt that has token ids, or that its bound does not clear."""
        thresholds = [ceiling.tokens] if ceiling else []
        if crowded_tokens is not None and crowded_tokens > 0:
            thresholds.append(crowded_tokens)
        # Media has no bound. The engine holds it to the context, but to no limit of the gateway's.
        counts_media = ceiling and ceiling.kind in (LimitKind.MAX_INPUT, LimitKind.PROMPT_LOGPROBS)
        counts, unclear = {}, []
        for index, prompt in enumerate(demand.prompts):
            if prompt.token_ids is not None:
                counts[index] = TokenCount(prompt.token_ids, prompt.token_ids)
            elif thresholds and is_countable(prompt, context_tokens):
                bound = self._estimator.bound_tokens(prompt)
                uncleared = bound is None or bound > min(thresholds)
                if uncleared or (prompt.media_items and (counts_media or crowded_tokens)):
                    unclear.append(index)
        if unclear:
            ceiling_tokens = ceiling.tokens if ceiling else None
            counts |= await count_prompts(self._tokenize, route, body, unclear, ceiling_tokens)
            for index in unclear:
                count = counts.get(index)
                if count and count.whole:
                    self._estimator.learn_template(demand.prompts[index], count.tokens)
                    if count.tokens <= (ceiling_tokens or count.tokens):
                        self._estimator.learn([demand.prompts[index]], count.tokens)
        return counts

    def _prompt_tokens(
        self, demand: RequestDemand, counts: dict[int, TokenCount], context_tokens: int | None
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
