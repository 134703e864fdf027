"""Before the ramp: learns the server's model, the fields it takes and how it counts tokens."""

import asyncio
import time
from dataclasses import dataclass, field
from random import Random

from ullage.api.refusal import Refusal
from ullage.loadtest.client import Client, Dialect
from ullage.loadtest.flight import Flight
from ullage.loadtest.prompts import Prompts, Ruler, random_text
from ullage.loadtest.target import Target
from ullage.loadtest.workload import Lengths, Workload

_USAGE = ("include_usage",)
_DIALECTS = (
    Dialect(),
    Dialect(stream_options=_USAGE),
    Dialect(fixes_length=False, stream_options=_USAGE),
    Dialect(fixes_length=False, stream_options=()),
    Dialect(fixes_length=False, stream_options=_USAGE, limit_field="max_completion_tokens"),
    # A base model has no chat template.
    Dialect(chat=False),
    Dialect(chat=False, fixes_length=False, stream_options=()),
)
_NOT_UNDERSTOOD = (400, 404, 405, 422, 500, 501)
_SHORT_WORDS, _LONG_WORDS = 8, 512
_PROBE_OUTPUT_TOKENS = 16
_PROBE_ATTEMPTS, _LONGEST_PAUSE_SECONDS = 3, 5
_UNNAMED_MODEL = "default"


@dataclass(frozen=True)
class Survey:
    model: str
    context_tokens: int | None
    workload: Workload
    dialect: Dialect
    prompts: Prompts
    warm_up: Flight
    notes: list[str] = field(default_factory=list)


async def survey(client: Client, target: Target, model: str | None, asked: Workload) -> Survey:
    listed = _contexts_by_model(await client.look_up(f"{target.base_urls[0]}/models"))
    model = model or target.subject.model or next(iter(listed), _UNNAMED_MODEL)
    context_tokens = listed.get(model) or target.subject.max_model_len
    workload = asked.within(context_tokens)
    probe = _Probe(client, target, model, workload, list(listed))
    first = await probe.find_dialect()
    ruler = await probe.ruler_by_tokenizer() or await probe.ruler_by_usage(first)
    prompts = Prompts(ruler or Ruler(), workload.shared_prefix_tokens)
    # The longest prompt shows a limit on input now, and not as errors in the middle of a step.
    warm_up = probe.answered(await probe.send(prompts.write(workload.longest_input_tokens)))

    notes = []
    if dropped := len(asked.lengths) - len(workload.lengths):
        notes.append(
            f"{dropped:,} of the trace's {len(asked.lengths):,} requests exceed the server's "
            f"context of {context_tokens:,} tokens and were left out."
        )
    if not ruler:
        notes.append("The server does not count prompts, so a word was taken for a token.")
    if warm_up.output_tokens is None:
        notes.append("The server reports no usage, so each streamed event counts as one token.")
    if not probe.dialect.fixes_length:
        notes.append("The server rejects ignore_eos and min_tokens, so answers may end early.")
    if not probe.dialect.chat:
        notes.append("The server takes no chat, so the requests went to /v1/completions.")
    return Survey(model, context_tokens, workload, probe.dialect, prompts, warm_up, notes)


def _contexts_by_model(listing: dict[str, object]) -> dict[str, int | None]:
    entries = listing.get("data")
    return {
        str(entry["id"]): _above_zero(entry.get("max_model_len"))
        for entry in (entries if isinstance(entries, list) else [])
        if isinstance(entry, dict) and entry.get("id")
    }


def _above_zero(figure: object) -> int | None:
    return figure if isinstance(figure, int) and figure > 0 else None


class _Probe:
    def __init__(
        self, client: Client, target: Target, model: str, workload: Workload, listed: list[str]
    ) -> None:
        self._client = client
        self._target = target
        self._model = model
        self._listed = listed
        self._random = Random()
        self._output_tokens = min(
            _PROBE_OUTPUT_TOKENS, *(each.output_tokens for each in workload.lengths)
        )
        half_words = workload.longest_input_tokens // 2
        self._long_words = max(2 * _SHORT_WORDS, min(_LONG_WORDS, half_words))
        self.dialect = _DIALECTS[0]

    async def find_dialect(self) -> Flight:
        rejected = []
        for dialect in _DIALECTS:
            self.dialect = dialect
            flight = await self.send(random_text(self._random, _SHORT_WORDS))
            if flight.status not in _NOT_UNDERSTOOD:
                return self.answered(flight)
            if not dialect.fixes_length:
                rejected.append(flight)
        return self.answered(rejected[0])

    async def ruler_by_tokenizer(self) -> Ruler | None:
        url = self._target.tokenize_url or (
            self._target.base_urls[0].removesuffix("/v1") + "/tokenize"
        )
        points = []
        for words in (_SHORT_WORDS, self._long_words):
            body = self.dialect.prompt(self._model, random_text(self._random, words))
            tokens = (await self._client.look_up(url, body)).get("count")
            if not isinstance(tokens, int):
                return None
            points.append((words, tokens))
        return Ruler.through(*points)

    async def ruler_by_usage(self, short: Flight) -> Ruler | None:
        if short.input_tokens is None:
            return None
        long = self.answered(await self.send(random_text(self._random, self._long_words)))
        return Ruler.through(
            (_SHORT_WORDS, short.input_tokens), (self._long_words, long.input_tokens or 0)
        )

    async def send(self, text: str) -> Flight:
        url = self._target.base_urls[0] + self.dialect.path
        body = self.dialect.request(self._model, text, self._output_tokens)
        for attempts_left in reversed(range(_PROBE_ATTEMPTS)):
            flight = Flight(Lengths(0, self._output_tokens), time.perf_counter())
            await self._client.fly(flight, url, body)
            if flight.outcome != "refused" or not attempts_left:
                break
            await asyncio.sleep(min(flight.retry_after_seconds or 0.2, _LONGEST_PAUSE_SECONDS))
        return flight

    def answered(self, flight: Flight) -> Flight:
        if flight.outcome == "answered":
            return flight
        cause = f"{self._target.subject.name} failed a first request: {flight.problem.rstrip('.')}"
        raise Refusal("NotServing", f"{cause}. {self._fix(flight)}")

    def _fix(self, flight: Flight) -> str:
        if flight.status in (401, 403):
            return "Put a valid key in ULLAGE_API_KEY, or name its file with --api-key-file."
        if self._listed and self._model not in self._listed:
            return f"Set --model to one of {', '.join(self._listed[:10])}."
        if flight.problem.startswith("no token"):
            return "If it is slow or has to wake, raise --timeout-seconds."
        if flight.status == 404:
            return "Check the URL's path, and name the model with --model."
        if flight.status in (400, 413, 422):
            return "Check --model and the lengths."
        return "Check the address, and that the model is ready."
