"""Answers to chats and completions, whole and streamed, as vLLM writes them."""

from simulated_engine.engine import Token
from simulated_engine.replies import Origin, encode, piece_of, text_of
from simulated_engine.requests import Generation, Json


class CompletionReply:
    def __init__(self, generation: Generation, origin: Origin) -> None:
        self._generation = generation
        self._chat = generation.chat
        chat_kind = "chat.completion.chunk" if generation.stream else "chat.completion"
        self._header = {
            "id": f"{'chatcmpl' if self._chat else 'cmpl'}-{origin.request_id}",
            "object": chat_kind if self._chat else "text_completion",
            "created": origin.created,
            "model": origin.model,
        }
        self._fingerprint = {"system_fingerprint": f"vllm-{origin.version}-simulated"}
        self._opened = False

    def whole(self, last: Token) -> Json:
        choices = []
        for index, choice in enumerate(self._generation.choices):
            answer = text_of(choice)
            message = {"role": "assistant", "content": answer}
            content: Json = {"message": message} if self._chat else {"text": answer}
            choices.append(_choice(index, content, choice.finish_reason))
        return self._with_totals(choices)

    def opening(self) -> str:
        return ""

    def events(self, token: Token) -> str:
        """The events for one token. A chat's first token also opens every choice with its role."""
        opening = ""
        if self._chat and not self._opened:
            self._opened = True
            role = {"delta": {"role": "assistant", "content": ""}}
            indices = range(len(self._generation.choices))
            opening = "".join(self._choice_event(index, role, None, 0) for index in indices)
        piece = piece_of(token)
        content: Json = {"delta": {"content": piece}} if self._chat else {"text": piece}
        return opening + self._choice_event(
            token.choice_index, content, token.finish_reason, token.position + 1
        )

    def closing(self, last: Token) -> str:
        usage = _event(self._with_totals([])) if self._generation.final_usage else ""
        return usage + "data: [DONE]\n\n"

    def _choice_event(
        self, index: int, content: Json, finish_reason: str | None, output_tokens: int
    ) -> str:
        chunk: Json = {**self._header, "choices": [_choice(index, content, finish_reason)]}
        if self._generation.continuous_usage:
            chunk["usage"] = _usage(self._generation.choices[index].prompt_tokens, output_tokens)
        if finish_reason and not self._generation.final_usage:
            chunk |= self._fingerprint
        return _event(chunk)

    def _with_totals(self, choices: list[Json]) -> Json:
        output_tokens = sum(choice.output_tokens for choice in self._generation.choices)
        usage = _usage(self._generation.prompt_tokens, output_tokens)
        return {**self._header, "choices": choices, "usage": usage, **self._fingerprint}


def _event(payload: Json) -> str:
    return f"data: {encode(payload)}\n\n"


def _choice(index: int, content: Json, finish_reason: str | None) -> Json:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}


def _usage(prompt_tokens: int, output_tokens: int) -> Json:
    return {
        "prompt_tokens": prompt_tokens,
        "total_tokens": prompt_tokens + output_tokens,
        "completion_tokens": output_tokens,
    }
