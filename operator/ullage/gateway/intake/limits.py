"""The longest that a request's prompts may be, and the refusal of a longer one."""

from dataclasses import dataclass
from enum import Enum, auto

from ullage.gateway.http.errors import Rejection
from ullage.gateway.intake.counting import TokenCount
from ullage.gateway.intake.demand import RequestDemand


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
        if (tokens := demand.handed_over_tokens) > self.tokens:
            raise self._refusal(f"your prompt has {tokens} tokens", "kv_transfer_params")
        for index, count in counts.items():
            if count.least_tokens > self.tokens:
                which = f"the prompt at index {index}" if demand.prompts[1:] else "your prompt"
                raise self._refusal(f"{which} has {count}", demand.param)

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
