"""From a request's JSON to the answers to generate, refusing what vLLM refuses."""

import json
from dataclasses import dataclass
from typing import Any, TypeVar

from simulated_engine import text
from simulated_engine.engine import Choice, Prompt
from simulated_engine.errors import ApiError, malformed, refused
from simulated_engine.settings import Release, Settings

Json = dict[str, Any]
_T = TypeVar("_T")

_COMPLETION_DEFAULT_TOKENS = 16
_MAX_CHOICES = 16_384
_TYPE_NAMES: dict[type, str] = {int: "integer", str: "string", bool: "boolean", dict: "dictionary"}


@dataclass(frozen=True)
class Generation:
    chat: bool
    prompt_tokens: int
    choices: list[Choice]
    stream: bool
    final_usage: bool
    continuous_usage: bool


def check_model(body: Json, served_names: list[str]) -> None:
    name = read_field(body, "model", str)
    if name and name not in served_names:
        message = f"The model `{name}` does not exist. Valid aliases: {', '.join(served_names)}."
        raise ApiError(message, "model", status=404, kind="NotFoundError")


def check_tools(body: Json, *, auto_choice_enabled: bool) -> None:
    if body.get("tools") and body.get("tool_choice", "auto") == "auto" and not auto_choice_enabled:
        raise ApiError(
            '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
        )


def read_prompts(body: Json, release: Release, *, chat: bool) -> list[list[int]]:
    if chat:
        messages = read_field(body, "messages", list)
        if messages is None:
            raise malformed("messages", "Field required")
        if not messages and release >= (0, 35):
            raise refused("messages", "messages must be a non-empty list.")
        if not messages:
            raise ApiError(
                "Cannot apply chat template to an empty conversation. Provide at least one message."
            )
        rendered = text.chat_prompt(
            map(_read_message, messages),
            read_field(body, "tools", list) or [],
            opens_answer=read_field(body, "add_generation_prompt", bool) is not False,
        )
        return [text.tokenize(rendered)]
    prompt = body.get("prompt")
    if not prompt:
        raise refused("prompt", "Either prompt or prompt_embeds must be provided and non-empty.")
    batch = prompt if isinstance(prompt, list) and not isinstance(prompt[0], int) else [prompt]
    return [_read_prompt(item) for item in batch]


def read_generation(
    body: Json, *, chat: bool, max_model_len: int, settings: Settings, limit_name: str | None = None
) -> Generation:
    stream = bool(read_field(body, "stream", bool))
    options = read_field(body, "stream_options", dict) or {}
    if options and not stream:
        raise refused("stream_options", "Stream options can only be defined when `stream=True`.")
    prompts = read_prompts(body, settings.release, chat=chat)
    copies = _copies(body)
    newer = chat and body.get("max_completion_tokens") is not None
    limit_name = limit_name or ("max_completion_tokens" if newer else "max_tokens")
    asked_tokens = _asked_tokens(body, limit_name, chat=chat, max_model_len=max_model_len)
    salt = read_field(body, "cache_salt", str) or ""
    natural_tokens = max(settings.answer_tokens, read_field(body, "min_tokens", int) or 0)
    endless = read_field(body, "ignore_eos", bool)

    choices = []
    for token_ids in prompts:
        prompt = Prompt(tuple(token_ids), salt)
        limit_tokens = _output_limit(len(token_ids), asked_tokens, max_model_len, settings)
        if endless or limit_tokens <= natural_tokens:
            choice = Choice(prompt, limit_tokens, "length")
        else:
            choice = Choice(prompt, natural_tokens, "stop")
        choices += [choice] * copies
    final_usage = bool(options.get("include_usage"))
    continuous_usage = final_usage and bool(options.get("continuous_usage_stats"))
    return Generation(chat, sum(map(len, prompts)), choices, stream, final_usage, continuous_usage)


def _asked_tokens(body: Json, name: str, *, chat: bool, max_model_len: int) -> int | None:
    tokens = read_field(body, name, int)
    if tokens is None:
        return None if chat else _COMPLETION_DEFAULT_TOKENS
    if tokens > max_model_len:
        problem = f"{name}={tokens} cannot be greater than max_model_len={max_model_len}."
        raise refused(name, f"{problem} Please request fewer output tokens.", tokens)
    return tokens


def _output_limit(
    prompt_tokens: int, asked_tokens: int | None, max_model_len: int, settings: Settings
) -> int:
    """From 0.32 an output that would overrun the context is cut short instead of refused."""
    reserved_tokens = 0 if settings.release >= (0, 32) else asked_tokens or 0
    room_tokens = max_model_len - prompt_tokens
    if room_tokens < reserved_tokens:
        counted_tokens = max_model_len - reserved_tokens + 1  # vLLM stops counting here
        excess = (
            f"together with {reserved_tokens} output tokens"
            if reserved_tokens
            else "even without any output tokens"
        )
        raise refused(
            "input_tokens",
            f"This model's maximum context length is {max_model_len} tokens. However, your prompt "
            f"contains at least {counted_tokens} input tokens, which exceeds this limit {excess}. "
            "Please reduce the length of the input prompt.",
            counted_tokens,
        )
    limit_tokens = room_tokens if asked_tokens is None else min(asked_tokens, room_tokens)
    if limit_tokens < 1:
        problem = f"max_tokens must be at least 1, got {limit_tokens}."
        raise refused("max_tokens", problem, limit_tokens)
    return limit_tokens


def _copies(body: Json) -> int:
    copies = read_field(body, "n", int)
    if copies is None:
        return 1
    if not 1 <= copies <= _MAX_CHOICES:
        bound = "at least 1" if copies < 1 else f"at most {_MAX_CHOICES}"
        raise ApiError(f"n must be {bound}, got {copies}.")
    if copies > 1 and body.get("temperature") == 0:
        raise ApiError(f"n must be 1 when using greedy sampling, got {copies}.")
    return copies


def _read_message(message: object) -> tuple[str, str]:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise malformed("messages", "Input should be a message with a role")
    content = message.get("content") or ""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        content = "\n".join(str(part.get("text") or part.get("content") or "") for part in content)
    if not isinstance(content, str):
        raise malformed("messages", "Content should be a string or a list of parts")
    calls = message.get("tool_calls")
    return message["role"], content + (json.dumps(calls) if calls else "")


def _read_prompt(prompt: object) -> list[int]:
    if isinstance(prompt, str) and prompt:
        return text.tokenize(prompt)
    if isinstance(prompt, list) and prompt and all(isinstance(token, int) for token in prompt):
        return prompt
    raise malformed("prompt", "Input should be a string or a list of token ids")


def read_field(body: Json, name: str, kind: type[_T]) -> _T | None:
    value = body.get(name)
    if value is None or isinstance(value, kind):
        return value
    raise malformed(name, f"Input should be a valid {_TYPE_NAMES.get(kind, kind.__name__)}")
