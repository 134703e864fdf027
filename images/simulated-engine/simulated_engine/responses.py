"""Whole answers and stream events in the OpenAI format, as vLLM writes them."""

import json

from simulated_engine.engine import Token
from simulated_engine.requests import Generation, Json
from simulated_engine.text import answer_piece


class Reply:
    def __init__(self, generation: Generation, model: str, request_id: str, created: int) -> None:
        self._generation = generation
        self._chat = generation.chat
        self._id = f"{'chatcmpl' if self._chat else 'cmpl'}-{request_id}"
        self._model = model
        self._created = created
        self._opened = False

    def whole(self) -> Json:
        choices = []
        for index, choice in enumerate(self._generation.choices):
            answer = "".join(map(answer_piece, range(choice.output_tokens)))
            message = {"role": "assistant", "content": answer}
            content: Json = {"message": message} if self._chat else {"text": answer}
            choices.append(_choice(index, content, choice.finish_reason))
        kind = "chat.completion" if self._chat else "text_completion"
        return self._envelope(kind, choices) | {"usage": self._total_usage()}

    def events(self, token: Token) -> str:
        """The events for one token. A chat's first token also opens every choice with its role."""
        opening = ""
        if self._chat and not self._opened:
            self._opened = True
            role = {"delta": {"role": "assistant", "content": ""}}
            indices = range(len(self._generation.choices))
            opening = "".join(self._choice_event(index, role, None, 0) for index in indices)
        piece = answer_piece(token.position)
        content: Json = {"delta": {"content": piece}} if self._chat else {"text": piece}
        return opening + self._choice_event(
            token.choice_index, content, token.finish_reason, token.position + 1
        )

    def closing(self) -> str:
        wanted = self._generation.final_usage
        return (self._event([], self._total_usage()) if wanted else "") + "data: [DONE]\n\n"

    def _choice_event(
        self, index: int, content: Json, finish_reason: str | None, output_tokens: int
    ) -> str:
        usage = None
        if self._generation.continuous_usage:
            usage = _usage(self._generation.choices[index].prompt_tokens, output_tokens)
        return self._event([_choice(index, content, finish_reason)], usage)

    def _event(self, choices: list[Json], usage: Json | None) -> str:
        kind = "chat.completion.chunk" if self._chat else "text_completion"
        chunk = self._envelope(kind, choices)
        if usage or not self._chat:
            chunk["usage"] = usage
        return event(chunk)

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": self._id,
            "object": kind,
            "created": self._created,
            "model": self._model,
            "choices": choices,
        }

    def _total_usage(self) -> Json:
        output_tokens = sum(choice.output_tokens for choice in self._generation.choices)
        return _usage(self._generation.prompt_tokens, output_tokens)


encode = json.JSONEncoder(separators=(",", ":")).encode


def event(payload: Json) -> str:
    return f"data: {encode(payload)}\n\n"


def _choice(index: int, content: Json, finish_reason: str | None) -> Json:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}


def _usage(prompt_tokens: int, output_tokens: int) -> Json:
    return {
        "prompt_tokens": prompt_tokens,
        "total_tokens": prompt_tokens + output_tokens,
        "completion_tokens": output_tokens,
    }
