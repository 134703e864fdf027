"""What a request may ask for, and the refusals of one that asks for more."""

from dataclasses import dataclass
from enum import Enum, auto

from ullage.api.gateway import RequestLimits
from ullage.gateway.http.errors import Rejection

# OpenAI's own limit, up to which its clients fill a batch.
_USUAL_EMBEDDING_INPUTS = 2048


@dataclass(frozen=True)
class Limits:
    max_input_tokens: int | None
    max_output_tokens: int | None
    request: RequestLimits

    def check_sequences(self, prompts: int, outputs_each: int, param: str) -> None:
        outputs, most = prompts * outputs_each, self.request.max_sequences
        if outputs > most:
            asked = f"asks for {outputs} outputs ({outputs_each} for each of {prompts} prompts)"
            raise _too_many("too_many_sequences", asked, most, param)

    def check_embedding_inputs(self, inputs: int, param: str) -> None:
        if inputs > (most := max(self.request.max_sequences, _USUAL_EMBEDDING_INPUTS)):
            raise _too_many("too_many_sequences", f"has {inputs} inputs", most, param)

    def check_media(self, items: int, param: str) -> None:
        if items > (most := self.request.max_media_items):
            asked = f"has {items} images, videos, audio clips or embedded prompts"
            raise _too_many("too_many_media_items", asked, most, param)


def _too_many(code: str, asked: str, most: int, param: str) -> Rejection:
    message = f"The request {asked}, and the limit is {most}. Split it into several requests."
    return Rejection(400, code, message, param)


class LimitKind(Enum):
    CONTEXT_LESS_OUTPUT = auto()
    MAX_INPUT = auto()
    PROMPT_LOGPROBS = auto()


@dataclass(slots=True)
class Ceiling:
    """The longest that a prompt may be."""

    tokens: int
    kind: LimitKind

    def refusal(self, counted: str, param: str) -> Rejection:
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
