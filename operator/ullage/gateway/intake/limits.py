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
        if prompts * outputs_each > self.request.max_sequences:
            raise Rejection(
                400,
                "too_many_sequences",
                f"The request asks for {prompts * outputs_each} outputs ({outputs_each} for each "
                f"of {prompts} prompts), and the limit is {self.request.max_sequences}. "
                "Split it into several requests.",
                param,
            )

    def check_embedding_inputs(self, inputs: int, param: str) -> None:
        most = max(self.request.max_sequences, _USUAL_EMBEDDING_INPUTS)
        if inputs > most:
            raise Rejection(
                400,
                "too_many_sequences",
                f"The request has {inputs} inputs, and the limit is {most}. "
                "Split it into several requests.",
                param,
            )

    def check_media(self, items: int, param: str) -> None:
        if items > self.request.max_media_items:
            raise Rejection(
                400,
                "too_many_media_items",
                f"The request has {items} images, videos, audio clips or embedded prompts, and the "
                f"limit is {self.request.max_media_items}. Send fewer.",
                param,
            )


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
