"""Restates a Responses request as the chat request that vLLM makes of it."""

from typing import Any

from ullage.gateway.intake.documents import Document

_FUNCTION_FIELDS = ("name", "description", "parameters", "strict", "defer_loading")


def as_chat(document: Document, items: list[Document]) -> tuple[Document, bool]:
    """The request, and whether it is whole. What has no sure chat form is left out."""
    messages: list[Document] = []
    placed = [_place(item, messages) for item in items]
    tools = document.get("tools")
    tools = tools if isinstance(tools, list) else []
    functions = [tool for tool in tools if _member(tool, "type") == "function"]
    chat = {
        **document,
        "messages": messages,
        "tools": [
            {"type": "function", "function": {k: tool[k] for k in _FUNCTION_FIELDS if k in tool}}
            for tool in functions
        ],
        "reasoning_effort": _member(document.get("reasoning"), "effort"),
    }
    for name in ("documents", "chat_template", "add_special_tokens", "response_format"):
        chat.pop(name, None)  # chat's own fields, which mean nothing on this route
    last = items[-1]
    unfinished = last.get("status") in ("in_progress", "incomplete")
    continued = unfinished and last.get("type", "message") in ("message", "reasoning")
    chat |= {"add_generation_prompt": not continued, "continue_final_message": continued}
    whole = all(placed) and len(functions) == len(tools)
    return chat, whole and not document.get("previous_response_id")


def _place(item: Document, messages: list[Document]) -> bool:
    kind = item.get("type", "message")
    if kind == "function_call":
        function = {"name": item.get("name"), "arguments": item.get("arguments")}
        call = {"id": item.get("call_id"), "type": "function", "function": function}
        _assistant_turn(messages, None).setdefault("tool_calls", []).append(call)
    elif kind == "function_call_output":
        messages.append(
            {
                "role": "tool",
                "content": _chat_content(item.get("output")),
                "tool_call_id": item.get("call_id"),
            }
        )
    elif kind == "reasoning":
        thought = _first_text(item.get("content") or item.get("summary"))
        _assistant_turn(messages, "reasoning")["reasoning"] = thought
    elif kind == "message" and item.get("role") == "assistant":
        _assistant_turn(messages, "content")["content"] = _first_text(item.get("content"))
    elif kind == "message" and "role" in item:
        messages.append({"role": item["role"], "content": _chat_content(item.get("content"))})
    else:
        return False
    return True


def _assistant_turn(messages: list[Document], lacking: str | None) -> Document:
    """An assistant's items in a row make one message, until one would overwrite another."""
    if not messages or messages[-1]["role"] != "assistant" or lacking in messages[-1]:
        messages.append({"role": "assistant"})
    return messages[-1]


def _chat_content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return [_chat_part(part) for part in content]


def _chat_part(part: Any) -> Any:
    kind = _member(part, "type")
    if kind in ("input_text", "output_text"):
        return {"type": "text", "text": part.get("text")}
    if kind == "input_image":
        return {"type": "image_url", "image_url": {"url": part.get("image_url")}}
    return part


def _first_text(content: Any) -> Any:
    if isinstance(content, list) and content:
        return _member(content[0], "text") or ""
    return content or ""


def _member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None
