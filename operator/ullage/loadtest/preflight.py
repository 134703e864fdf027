"""Before the ramp: learns the server's model, the fields it takes and how it counts tokens."""

import asyncio
import time

from ullage.api.refusal import Refusal
from ullage.loadtest.client import OpenAIClient, RequestFormat
from ullage.loadtest.results import ServerInfo
from ullage.loadtest.stream import RequestRecord
from ullage.loadtest.workload import Lengths, Prompts, RequestMix, random_text

_USAGE = ("include_usage",)
# Tried in this order.
_FORMATS = (
    RequestFormat(),
    RequestFormat(stream_options=_USAGE),
    RequestFormat(fixes_length=False, stream_options=_USAGE),
    RequestFormat(fixes_length=False, stream_options=()),
    RequestFormat(fixes_length=False, stream_options=_USAGE, limit_field="max_completion_tokens"),
    # A base model has no chat template.
    RequestFormat(chat=False),
    RequestFormat(chat=False, fixes_length=False, stream_options=()),
)
_NOT_UNDERSTOOD = (400, 404, 405, 422, 500, 501)
_SHORT_WORDS, _LONG_WORDS = 8, 512
_OUTPUT_TOKENS = 16
_ATTEMPTS, _LONGEST_PAUSE_SECONDS = 3, 5


class Preflight:
    """`run` sets the client's model and request format, and completes the fields of this object."""

    prompts: Prompts
    warm_up: RequestRecord
    """A first request of full length."""

    def __init__(self, client: OpenAIClient, info: ServerInfo, mix: RequestMix) -> None:
        self._client = client
        self._models: dict[str, int | None] = {}
        self.info, self.mix = info, mix
        self.notes: list[str] = []

    async def run(self) -> None:
        await self._find_model()
        scale = await self._measure_prompts(await self._find_format())
        self.prompts = Prompts(self.mix.shared_prefix_tokens, *(scale or (0, 1)))
        # The longest prompt shows a limit on input now, and not as errors in the middle of a step.
        longest = self.prompts.write(self.mix.longest_input_tokens)
        self.warm_up = self._answered(await self._send(longest))
        note = self.notes.append
        if not scale:
            note("The server does not count prompts, so a word was taken for a token.")
        if self.warm_up.output_tokens is None:
            note("The server reports no usage, so each streamed event counts as one token.")
        if not self._client.format.fixes_length:
            note("The server rejects ignore_eos and min_tokens, so answers may end early.")
        if not self._client.format.chat:
            note("The server takes no chat, so the requests went to /v1/completions.")

    async def _find_model(self) -> None:
        client, asked = self._client, self.mix
        self._models = _contexts_by_model((await client.look_up("/v1/models")).get("data"))
        client.model = client.model or self.info.model or next(iter(self._models), "default")
        tokens = self._models.get(client.model) or self.info.max_model_len
        self.info = self.info.model_copy(update={"model": client.model, "max_model_len": tokens})
        self.mix = asked.within(tokens)
        if dropped := len(asked.lengths) - len(self.mix.lengths):
            self.notes.append(
                f"{dropped:,} of the trace's {len(asked.lengths):,} requests exceed the server's "
                f"context of {tokens:,} tokens and were left out."
            )

    async def _find_format(self) -> RequestRecord:
        rejected = []
        for candidate in _FORMATS:
            self._client.format = candidate
            request = await self._send(random_text(_SHORT_WORDS))
            if request.status not in _NOT_UNDERSTOOD:
                return self._answered(request)
            if not candidate.fixes_length:
                rejected.append(request)
        return self._answered(rejected[0])

    async def _measure_prompts(self, short: RequestRecord) -> tuple[float, float] | None:
        """The tokens of the template and of a word: by vLLM's /tokenize, or else by usage."""
        words = max(2 * _SHORT_WORDS, min(_LONG_WORDS, self.mix.longest_input_tokens // 2))
        counted = await self._tokenize(_SHORT_WORDS)
        scale = _scale(counted, await self._tokenize(words), words) if counted else None
        if scale or short.input_tokens is None:
            return scale
        long = self._answered(await self._send(random_text(words)))
        return _scale(short.input_tokens, long.input_tokens or 0, words)

    async def _tokenize(self, words: int) -> int:
        body = self._client.format.prompt(self._client.model, random_text(words))
        tokens = (await self._client.look_up("/tokenize", body)).get("count")
        return tokens if isinstance(tokens, int) else 0

    async def _send(self, prompt: str) -> RequestRecord:
        output_tokens = min(_OUTPUT_TOKENS, *(each.output_tokens for each in self.mix.lengths))
        for attempts_left in reversed(range(_ATTEMPTS)):
            request = RequestRecord(Lengths(0, output_tokens), time.perf_counter())
            await self._client.send(request, prompt)
            if request.outcome != "refused" or not attempts_left:
                break
            await asyncio.sleep(min(request.retry_after_seconds or 0.2, _LONGEST_PAUSE_SECONDS))
        return request

    def _answered(self, request: RequestRecord) -> RequestRecord:
        if request.outcome == "answered":
            return request
        cause = f"{self.info.name} failed a first request: {request.problem.rstrip('.')}"
        raise Refusal("NotServing", f"{cause}. {self._fix(request)}")

    def _fix(self, request: RequestRecord) -> str:
        if request.status in (401, 403):
            return "Put a valid key in ULLAGE_API_KEY, or name its file with --api-key-file."
        if self._models and self._client.model not in self._models:
            return f"Set --model to one of {', '.join(list(self._models)[:10])}."
        if request.problem.startswith("no token"):
            return "If it is slow or has to wake, raise --timeout-seconds."
        if request.status == 404:
            return "Check the URL's path, and name the model with --model."
        if request.status in (400, 413, 422):
            return "Check --model and the lengths."
        return "Check the address, and that the model is ready."


def _scale(short_tokens: int, long_tokens: int, long_words: int) -> tuple[float, float] | None:
    """None if the counts do not follow the length."""
    slope = (long_tokens - short_tokens) / (long_words - _SHORT_WORDS)
    return (short_tokens - slope * _SHORT_WORDS, slope) if slope > 0.1 else None


def _contexts_by_model(entries: object) -> dict[str, int | None]:
    lengths = {
        str(entry["id"]): entry.get("max_model_len")
        for entry in (entries if isinstance(entries, list) else [])
        if isinstance(entry, dict) and entry.get("id")
    }
    return {name: n if isinstance(n, int) and n > 0 else None for name, n in lengths.items()}
