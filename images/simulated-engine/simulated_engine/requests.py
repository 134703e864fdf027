"""From a request's JSON to the answers to generate, refusing what vLLM refuses."""

from dataclasses import dataclass
from typing import Any, TypeVar

from simulated_engine import text
from simulated_engine.engine import Choice
from simulated_engine.errors import ApiError, malformed, out_of_range
from simulated_engine.settings import Settings

Json = dict[str, Any]
_T = TypeVar("_T")

_COMPLETION_DEFAULT_TOKENS = 16
_MAX_CHOICES = 16_384


@dataclass(frozen=True)
class Generation:
    chat: bool
    prompt_tokens: int
    choices: list[Choice]
    stream: bool
    final_usage: bool
    continuous_usage: bool


def check_model(body: Json, served_names: list[str]) -> None:
    name = _field(body, "model", str)
    if name and name not in served_names:
        message = f"The model `{name}` does not exist."
        raise ApiError(message, "model", status=404, kind="NotFoundError")


def read_prompts(body: Json, *, chat: bool) -> list[list[int]]:
    if chat:
        messages = _field(body, "messages", list)
        if not messages:
            raise malformed("messages", "Field required")
        return [text.tokenize(text.chat_prompt(map(_read_message, messages)))]
    prompt = body.get("prompt")
    if not prompt:
        raise ApiError("Either prompt or prompt_embeds must be provided and non-empty.", "prompt")
    batch = prompt if isinstance(prompt, list) and not isinstance(prompt[0], int) else [prompt]
    return [_read_prompt(item) for item in batch]


def read_generation(
    body: Json, *, chat: bool, max_model_len: int, settings: Settings
) -> Generation:
    stream = bool(_field(body, "stream", bool))
    options = _field(body, "stream_options", dict) or {}
    if options and not stream:
        raise ApiError("Stream options can only be defined when `stream=True`.", "stream_options")
    prompts = read_prompts(body, chat=chat)
    copies = _field(body, "n", int)
    if copies is not None and not 1 <= copies <= _MAX_CHOICES:
        raise ApiError(f"n must be at least 1 and at most {_MAX_CHOICES}, got {copies}.")
    asked_tokens = _asked_tokens(body, chat=chat, max_model_len=max_model_len)
    natural_tokens = max(settings.answer_tokens, _field(body, "min_tokens", int) or 0)
    endless = _field(body, "ignore_eos", bool)

    choices = []
    for prompt in prompts:
        limit_tokens = _output_limit(len(prompt), asked_tokens, max_model_len, settings)
        if endless or limit_tokens <= natural_tokens:
            choice = Choice(len(prompt), limit_tokens, "length")
        else:
            choice = Choice(len(prompt), natural_tokens, "stop")
        choices += [choice] * (copies or 1)
    final_usage = bool(options.get("include_usage"))
    continuous_usage = final_usage and bool(options.get("continuous_usage_stats"))
    return Generation(chat, sum(map(len, prompts)), choices, stream, final_usage, continuous_usage)


def _asked_tokens(body: Json, *, chat: bool, max_model_len: int) -> int | None:
    newer = chat and body.get("max_completion_tokens") is not None
    name = "max_completion_tokens" if newer else "max_tokens"
    tokens = _field(body, name, int)
    if tokens is None:
        return None if chat else _COMPLETION_DEFAULT_TOKENS
    if tokens < 1:
        raise out_of_range("max_tokens", tokens, f"max_tokens must be at least 1, got {tokens}.")
    if tokens > max_model_len:
        raise out_of_range(
            name,
            tokens,
            f"{name}={tokens} cannot be greater than max_model_len={max_model_len}. "
            "Please request fewer output tokens.",
        )
    return tokens


def _output_limit(
    prompt_tokens: int, asked_tokens: int | None, max_model_len: int, settings: Settings
) -> int:
    room_tokens = max_model_len - prompt_tokens
    clamps = settings.release >= (0, 32)
    if room_tokens < (1 if clamps else asked_tokens or 1):
        raise out_of_range(
            "input_tokens",
            prompt_tokens,
            f"This model's maximum context length is {max_model_len} tokens. However, your prompt "
            f"contains {prompt_tokens} input tokens, which leaves no room for the output. "
            "Please reduce the length of the input prompt.",
        )
    return min(asked_tokens or room_tokens, room_tokens)


def _read_message(message: object) -> tuple[str, str]:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise malformed("messages", "Input should be a message with a role")
    content = message.get("content") or ""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        content = "\n".join(str(part.get("text", "")) for part in content)
    if not isinstance(content, str):
        raise malformed("messages", "Content should be a string or a list of parts")
    return message["role"], content


def _read_prompt(prompt: object) -> list[int]:
    if isinstance(prompt, str) and prompt:
        return text.tokenize(prompt)
    if isinstance(prompt, list) and prompt and all(isinstance(token, int) for token in prompt):
        return prompt
    raise malformed("prompt", "Input should be a string or a list of token ids")


def _field(body: Json, name: str, kind: type[_T]) -> _T | None:
    value = body.get(name)
    if value is None or isinstance(value, kind):
        return value
    raise malformed(name, f"Input should be a valid {kind.__name__}")
