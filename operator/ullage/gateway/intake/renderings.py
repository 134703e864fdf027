"""Bodies for /tokenize that render a prompt as its own route will.

How some fields render depends on the engine's release or flags, which the gateway cannot see.
Each is a doubt, and a prompt is too long only if it is so however the doubts are settled.
"""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from ullage.gateway.intake.documents import Document, dump, parse
from ullage.gateway.intake.prompts import find_prompts
from ullage.gateway.intake.responses import as_chat
from ullage.gateway.intake.routes import COMPLETIONS, EMBEDDINGS, RESPONSES, Route

_CHAT_FIELDS = (
    "model",
    "add_generation_prompt",
    "continue_final_message",
    "add_special_tokens",
    "chat_template",
    "chat_template_kwargs",
    "media_io_kwargs",
    "mm_processor_kwargs",
)


class Doubt(Flag):
    NONE = 0
    UNUSED_TOOLS = auto()
    """--exclude-tools-when-tool-choice-none drops them."""
    REASONING_EFFORT = auto()
    """Older engines keep it from the template."""
    REASONING_CONTENT = auto()
    """Only some engines read this older name of a message's `reasoning`."""


@dataclass(frozen=True, slots=True)
class Rendering:
    body: bytes
    whole: bool = True
    """False when part of the prompt is left out, so that the count is only a lower bound."""
    doubts: Doubt = Doubt.NONE


def render(route: Route, indexes: list[int], dropped: Doubt, body: bytes) -> list[Rendering]:
    """For each of these prompts, what a current engine with default flags makes of it, but
    without the fields in `dropped`."""
    document = parse(body)
    _, sources = find_prompts(route, document)
    return [_render(route, document, sources[index], dropped) for index in indexes]


def _render(route: Route, document: Document, source: Any, dropped: Doubt) -> Rendering:
    if isinstance(source, str):
        suffix = document.get("suffix") if route is COMPLETIONS else None
        prompt = source + suffix if isinstance(suffix, str) else source
        request = _pick(document, "model", "add_special_tokens") | {"prompt": prompt}
        return Rendering(dump(request), whole=suffix is None)
    if route is EMBEDDINGS:
        request = {"add_generation_prompt": False, "messages": source}
        return Rendering(dump(request | _pick(document, *_CHAT_FIELDS)))
    whole = True
    if route is RESPONSES:
        document, whole = as_chat(document, source)
    request = _pick(document, *_CHAT_FIELDS, "messages", "response_format")
    doubts = (
        _add_tools(request, document, dropped)
        | _add_template_arguments(request, document, dropped)
        | _rename_reasoning(request, dropped)
    )
    return Rendering(dump(request), whole, doubts)


def _add_tools(request: Document, document: Document, dropped: Doubt) -> Doubt:
    if not document.get("tools") or Doubt.UNUSED_TOOLS in dropped:
        return Doubt.NONE
    request["tools"] = document["tools"]
    return Doubt.UNUSED_TOOLS if document.get("tool_choice") == "none" else Doubt.NONE


def _add_template_arguments(request: Document, document: Document, dropped: Doubt) -> Doubt:
    """Before vLLM 0.35, /tokenize takes these fields only as arguments of the template."""
    arguments = request.get("chat_template_kwargs", {})
    moved = _pick(document, "documents")
    effort = None if Doubt.REASONING_EFFORT in dropped else document.get("reasoning_effort")
    if effort is not None:
        moved["reasoning_effort"] = effort
    if moved and isinstance(arguments, dict):
        thinking = {} if effort is None else {"enable_thinking": effort != "none"}
        request |= moved | {"chat_template_kwargs": thinking | arguments | moved}
    return Doubt.NONE if effort is None else Doubt.REASONING_EFFORT


def _rename_reasoning(request: Document, dropped: Doubt) -> Doubt:
    doubt = Doubt.NONE
    for message in request["messages"]:
        if message.get("reasoning_content") and message.get("reasoning") is None:
            doubt = Doubt.REASONING_CONTENT
            if doubt not in dropped:
                message["reasoning"] = message["reasoning_content"]
    return doubt


def _pick(document: Document, *names: str) -> Document:
    return {name: document[name] for name in names if document.get(name) is not None}
