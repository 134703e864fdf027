"""Anthropic's Messages API: a request becomes a chat; answers and errors have their own shape."""

from simulated_engine.engine import Token
from simulated_engine.errors import SCHEMA_KIND, ApiError, malformed
from simulated_engine.replies import Origin, named_event, piece_of, text_of
from simulated_engine.requests import Generation, Json, read_field

PATH = "/v1/messages"
_ERROR_TYPES = {400: "invalid_request_error", 404: "not_found_error"}
_STOP_REASONS = {"length": "max_tokens", "stop": "end_turn"}


def as_chat(body: Json, *, generates: bool) -> Json:
    messages, max_tokens = read_field(body, "messages", list), read_field(body, "max_tokens", int)
    if messages is None:
        raise malformed("messages", "Field required")
    if generates and max_tokens is None:
        raise malformed("max_tokens", "Field required")
    if system := body.get("system"):
        messages = [{"role": "system", "content": system}, *messages]
    return {
        "messages": messages,
        "max_completion_tokens": max_tokens,
        "tool_choice": (read_field(body, "tool_choice", dict) or {}).get("type", "auto"),
        **{name: body.get(name) for name in ("stream", "tools", "cache_salt")},
    }


def error_body(error: ApiError) -> Json:
    """A body that fails the schema never reaches the route, so its error keeps OpenAI's shape."""
    if error.kind == SCHEMA_KIND:
        return error.body
    kind = _ERROR_TYPES.get(error.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": str(error)}}


class MessageReply:
    def __init__(self, generation: Generation, origin: Origin) -> None:
        (self._choice,) = generation.choices
        self._stop_reason = _STOP_REASONS[self._choice.finish_reason]
        self._header = {
            "id": f"chatcmpl-{origin.request_id}",
            "type": "message",
            "role": "assistant",
            "model": origin.model,
        }

    def whole(self, last: Token) -> Json:
        return {
            **self._header,
            "content": [{"type": "text", "text": text_of(self._choice)}],
            "stop_reason": self._stop_reason,
            "usage": self._usage(self._choice.output_tokens),
        }

    def opening(self) -> str:
        return ""

    def events(self, token: Token) -> str:
        events = ""
        if token.position == 0:
            empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
            message = {**self._header, **empty, "usage": self._usage(0)}
            block = {"type": "text", "text": ""}
            events += named_event("message_start", message=message)
            events += named_event("content_block_start", content_block=block, index=0)
        if piece := piece_of(token):
            delta = {"type": "text_delta", "text": piece}
            events += named_event("content_block_delta", delta=delta, index=0)
        return events

    def closing(self, last: Token) -> str:
        delta = {"stop_reason": self._stop_reason, "stop_sequence": None}
        usage = self._usage(self._choice.output_tokens)
        return (
            named_event("content_block_stop", index=0)
            + named_event("message_delta", delta=delta, usage=usage)
            + named_event("message_stop")
        )

    def _usage(self, output_tokens: int) -> Json:
        return {"input_tokens": self._choice.prompt_tokens, "output_tokens": output_tokens}
