"""Bodies for /tokenize that render a prompt as its own route will.

How some fields render depends on the engine's release or flags, which the gateway cannot see.
A prompt is too long only if it is so both with and without each such field.
"""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from ullage.gateway.http.routes import COMPLETIONS, EMBEDDINGS, RESPONSES, Route
from ullage.gateway.intake.documents import Document, dump, parse
from ullage.gateway.intake.prompts import find_prompts
from ullage.gateway.intake.responses import as_chat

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


class Uncertainty(Flag):
    """A field that some engines render and others leave out."""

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
    uncertainties: Uncertainty = Uncertainty.NONE


def render(route: Route, indexes: list[int], dropped: Uncertainty, body: bytes) -> list[Rendering]:
    """For each of these prompts, what a current engine with default flags makes of it, but
    without the fields in `dropped`."""
    document = parse(body)
    _, sources = find_prompts(route, document)
    return [_render(route, document, sources[index], dropped) for index in indexes]


def _render(route: Route, document: Document, source: Any, dropped: Uncertainty) -> Rendering:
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
    uncertainties = (
        _add_tools(request, document, dropped)
        | _add_template_arguments(request, document, dropped)
        | _rename_reasoning(request, dropped)
    )
    return Rendering(dump(request), whole, uncertainties)


def _add_tools(request: Document, document: Document, dropped: Uncertainty) -> Uncertainty:
    if not document.get("tools") or Uncertainty.UNUSED_TOOLS in dropped:
        return Uncertainty.NONE
    request["tools"] = document["tools"]
    return Uncertainty.UNUSED_TOOLS if document.get("tool_choice") == "none" else Uncertainty.NONE


def _add_template_arguments(
    request: Document, document: Document, dropped: Uncertainty
) -> Uncertainty:
    """Before vLLM 0.35, /tokenize takes these fields only as arguments of the template."""
    arguments = request.get("chat_template_kwargs", {})
    moved = _pick(document, "documents")
    effort = None if Uncertainty.REASONING_EFFORT in dropped else document.get("reasoning_effort")
    if effort is not None:
        moved["reasoning_effort"] = effort
    if moved and isinstance(arguments, dict):
        thinking = {} if effort is None else {"enable_thinking": effort != "none"}
        request |= moved | {"chat_template_kwargs": thinking | arguments | moved}
    return Uncertainty.NONE if effort is None else Uncertainty.REASONING_EFFORT


def _rename_reasoning(request: Document, dropped: Uncertainty) -> Uncertainty:
    uncertainty = Uncertainty.NONE
    for message in request["messages"]:
        if message.get("reasoning_content") and message.get("reasoning") is None:
            uncertainty = Uncertainty.REASONING_CONTENT
            if uncertainty not in dropped:
                message["reasoning"] = message["reasoning_content"]
    return uncertainty


def _pick(document: Document, *names: str) -> Document:
    return {name: document[name] for name in names if document.get(name) is not None}
