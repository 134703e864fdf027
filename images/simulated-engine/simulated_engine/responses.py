"""OpenAI's Responses API: a request becomes a chat, and the answer has its own events."""

import itertools

from simulated_engine.engine import Token
from simulated_engine.errors import malformed
from simulated_engine.replies import Origin, encode, named_event, piece_of, text_of
from simulated_engine.requests import Generation, Json, read_field

LIMIT_NAME = "max_output_tokens"
_SAME_IN_A_CHAT = (LIMIT_NAME, "stream", "tools", "ignore_eos", "cache_salt")
_ECHOED_DEFAULTS: Json = {
    "instructions": None,
    "parallel_tool_calls": True,
    "temperature": 1.0,
    "top_p": 1.0,
    "tools": [],
    "background": False,
    "service_tier": "auto",
    "truncation": "disabled",
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


def as_chat(body: Json) -> Json:
    items = body.get("input")
    if items is None:
        raise malformed("input", "Field required")
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise malformed("input", "Input should be a string or a list of items")
    messages = [i if "role" in i else {"role": "tool", "content": encode(i)} for i in items]
    if instructions := read_field(body, "instructions", str):
        messages.insert(0, {"role": "system", "content": instructions})
    return {"messages": messages, **{name: body.get(name) for name in _SAME_IN_A_CHAT}}


class ResponseReply:
    def __init__(
        self, generation: Generation, origin: Origin, body: Json, max_model_len: int
    ) -> None:
        (self._choice,) = generation.choices
        self._status = "incomplete" if self._choice.finish_reason == "length" else "completed"
        self._item_id = f"msg_{origin.request_id}"
        self._place = {"item_id": self._item_id, "output_index": 0, "content_index": 0}
        self._numbers = itertools.count()
        echoed = {name: body.get(name, default) for name, default in _ECHOED_DEFAULTS.items()}
        if isinstance(echoed["temperature"], int):
            echoed["temperature"] = float(echoed["temperature"])
        room_tokens = max_model_len - generation.prompt_tokens
        self._response: Json = {
            "id": f"resp_{origin.request_id}",
            "created_at": origin.created,
            "model": origin.model,
            "object": "response",
            "output": [],
            **echoed,
            "tool_choice": body.get("tool_choice", "auto") if body.get("tools") else "none",
            LIMIT_NAME: min(body.get(LIMIT_NAME) or room_tokens, room_tokens),
            "status": "in_progress",
            "usage": None,
        }

    def whole(self, last: Token) -> Json:
        cut_short = self._status == "incomplete"
        return self._response | {
            "incomplete_details": {"reason": LIMIT_NAME} if cut_short else None,
            "output": [self._item(self._status, [_part(text_of(self._choice))])],
            "status": self._status,
            "usage": self._usage(last),
        }

    def opening(self) -> str:
        return "".join(
            self._event(kind, response=self._response) for kind in ("created", "in_progress")
        )

    def events(self, token: Token) -> str:
        events = ""
        if token.position == 0:
            item = self._item("in_progress", [])
            events += self._event("output_item.added", item=item, output_index=0)
            events += self._event(
                "content_part.added", **self._place, part=_part("") | {"logprobs": []}
            )
        if piece := piece_of(token):
            events += self._event("output_text.delta", **self._place, delta=piece, logprobs=[])
        return events

    def closing(self, last: Token) -> str:
        whole, text = self.whole(last), text_of(self._choice)
        return (
            self._event("output_text.done", **self._place, text=text, logprobs=[])
            + self._event("content_part.done", **self._place, part=_part(text))
            + self._event("output_item.done", item=whole["output"][0], output_index=0)
            + self._event(self._status, response=whole)
        )

    def _event(self, kind: str, **fields: object) -> str:
        return named_event(f"response.{kind}", **fields, sequence_number=next(self._numbers))

    def _item(self, status: str, parts: list[Json]) -> Json:
        kind = {"role": "assistant", "status": status, "type": "message"}
        return {"id": self._item_id, "content": parts, **kind}

    def _usage(self, last: Token) -> Json:
        return {
            "input_tokens": self._choice.prompt_tokens,
            "input_tokens_details": {
                "cached_tokens": last.cache_use.hit_tokens,
                "cache_write_tokens": last.cache_use.written_tokens,
                "input_tokens_per_turn": [],
                "cached_tokens_per_turn": [],
            },
            "output_tokens": self._choice.output_tokens,
            "output_tokens_details": {
                "reasoning_tokens": 0,
                "tool_output_tokens": 0,
                "output_tokens_per_turn": [],
                "tool_output_tokens_per_turn": [],
            },
            "total_tokens": self._choice.prompt_tokens + self._choice.output_tokens,
        }


def _part(text: str) -> Json:
    return {"annotations": [], "text": text, "type": "output_text", "logprobs": None}
