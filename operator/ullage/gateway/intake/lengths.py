"""How long a request's prompts and output may be, and how long they are."""

from ullage.api.units import MIB
from ullage.gateway.http.routes import COMPLETIONS, Route
from ullage.gateway.intake.counting import TokenCount
from ullage.gateway.intake.demand import COMPLETIONS_DEFAULT_TOKENS, TO_CONTEXT, RequestDemand
from ullage.gateway.intake.limits import Ceiling, LimitKind, Limits
from ullage.gateway.intake.prompts import Prompt

# Text beyond both is not counted: the list of its tokens would be a load of its own.
_COUNTABLE_BYTES = 8 * MIB
_COUNTABLE_BYTES_A_CONTEXT_TOKEN = 64


def cap_for(limits: Limits, route: Route, demand: RequestDemand) -> int | None:
    """The maximum to write into the request, when its own will not do."""
    cap_tokens = limits.max_output_tokens
    if cap_tokens is None:
        return None
    if demand.output_tokens is not None:
        return cap_tokens if demand.output_tokens > cap_tokens else None
    # A null means 16 there from vLLM 0.24, and a cap must not lengthen an answer.
    return min(cap_tokens, COMPLETIONS_DEFAULT_TOKENS) if route is COMPLETIONS else cap_tokens


def ceiling_for(
    limits: Limits,
    route: Route,
    demand: RequestDemand,
    cap_tokens: int | None,
    context_tokens: int | None,
) -> Ceiling | None:
    """The lowest limit that a prompt of this request could exceed."""
    ceilings = []
    if limits.max_input_tokens is not None:
        ceilings.append(Ceiling(limits.max_input_tokens, LimitKind.MAX_INPUT))
    if demand.prompt_logprobs:
        tokens = limits.request.max_prompt_logprobs_tokens
        ceilings.append(Ceiling(tokens, LimitKind.PROMPT_LOGPROBS))
    kept_tokens = demand.truncate_to_tokens
    if kept_tokens == TO_CONTEXT:
        # Some releases also cut the prompt to leave room for all of the output.
        output_tokens = cap_tokens or demand.output_tokens or 0
        kept_tokens = (context_tokens or 0) - output_tokens
    if kept_tokens is not None:
        ceilings = [ceiling for ceiling in ceilings if ceiling.tokens < kept_tokens]
    elif context_tokens and route.output_fields:
        # Not for embeddings: only the engine knows whether it embeds a longer input in chunks.
        ceilings.append(Ceiling(context_tokens - 1, LimitKind.CONTEXT_LESS_OUTPUT))
    return min(ceilings, key=lambda ceiling: ceiling.tokens, default=None)


def is_countable(prompt: Prompt, context_tokens: int | None) -> bool:
    return (
        context_tokens is None
        or prompt.size_bytes <= _COUNTABLE_BYTES
        or prompt.size_bytes <= _COUNTABLE_BYTES_A_CONTEXT_TOKEN * context_tokens
    )


def check_lengths(demand: RequestDemand, counts: dict[int, TokenCount], ceiling: Ceiling) -> None:
    if demand.handed_over_tokens > ceiling.tokens:
        counted = f"your prompt has {demand.handed_over_tokens} tokens"
        raise ceiling.refusal(counted, "kv_transfer_params")
    for index, count in counts.items():
        if count.least_tokens > ceiling.tokens:
            subject = "your prompt" if len(demand.prompts) == 1 else f"the prompt at index {index}"
            raise ceiling.refusal(f"{subject} has {count}", demand.param)


def shortest_tokens(demand: RequestDemand, counts: dict[int, TokenCount]) -> int:
    """A length that every prompt is sure to have when it runs."""
    if len(counts) < len(demand.prompts) or demand.handed_over_tokens:
        return 1
    shortest = min((count.least_tokens for count in counts.values()), default=1)
    truncated = demand.truncate_to_tokens not in (None, TO_CONTEXT)
    return min(shortest, demand.truncate_to_tokens or 0) if truncated else shortest


def needed_context_tokens(
    route: Route, demand: RequestDemand, counts: dict[int, TokenCount]
) -> int:
    if not counts or not route.output_fields or demand.truncate_to_tokens is not None:
        return 0
    return max(count.least_tokens for count in counts.values()) + 1


def booked_output_tokens(
    route: Route, tokens: int | None, context_tokens: int | None
) -> int | None:
    if tokens is None or not route.output_fields:
        return tokens
    # With `echo`, the engine takes a maximum of 0 and generates one token.
    return max(1, min(tokens, context_tokens or tokens))
