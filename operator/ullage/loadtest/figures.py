"""The users' side of a step, from the requests that were in flight in it. Pure."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from ullage.loadtest.flight import Flight
from ullage.loadtest.records import LatencyTarget, Spread, Step

_MOST_KINDS_OF_ERROR = 10
_FEWEST_UNITS_FOR_A_SPEED = 8
_FEW_REQUESTS = 5
_LENGTH_TOLERANCE = 0.05


class Mark(NamedTuple):
    """How far a stream had got when the window opened."""

    units: int
    last_token_at: float


@dataclass(frozen=True)
class Window:
    """The measured part of a step, which begins once its new users have joined."""

    began_at: float
    """When they began to join."""
    opened_at: float
    closed_at: float
    marks: Mapping[Flight, Mark]
    flights: Sequence[Flight]
    """Those that ended since the step began, and those that are still open."""
    tokens_per_event: float
    """For streams that have given no count yet."""

    @property
    def seconds(self) -> float:
        return self.closed_at - self.opened_at

    @property
    def present(self) -> list[Flight]:
        return [f for f in self.flights if f.ended_at is None or f.ended_at >= self.opened_at]

    @property
    def answered(self) -> list[Flight]:
        return [flight for flight in self.present if flight.outcome == "answered"]

    @property
    def output_tokens(self) -> float:
        """As they streamed, so that requests cut by either edge count for their part."""
        return sum(
            (flight.units - self.marks.get(flight, (0,))[0]) * self.tokens_per_unit(flight)
            for flight in self.present
        )

    def tokens_per_unit(self, flight: Flight) -> float:
        if flight.counts_tokens:
            return 1
        if flight.outcome == "answered" and flight.output_tokens and flight.units:
            return flight.output_tokens / flight.units
        return self.tokens_per_event


def marks_of(flights: Iterable[Flight]) -> dict[Flight, Mark]:
    return {f: Mark(f.units, f.last_token_at) for f in flights if f.last_token_at is not None}


def tokens_per_event(flights: Iterable[Flight], otherwise: float) -> float:
    counted = [f for f in flights if f.outcome == "answered" and f.output_tokens and f.units]
    if not counted:
        return otherwise
    return sum(f.output_tokens or 0 for f in counted) / sum(f.units for f in counted)


def spread(values: Iterable[float]) -> Spread | None:
    ordered = sorted(values)
    if not ordered:
        return None

    def percentile(share: float) -> float:
        below, part = divmod(share * (len(ordered) - 1), 1)
        low, high = ordered[int(below)], ordered[min(int(below) + 1, len(ordered) - 1)]
        return low + part * (high - low)

    return Spread(
        mean=fmean(ordered), p50=percentile(0.5), p95=percentile(0.95), p99=percentile(0.99)
    )


def step_of(users: int, window: Window, target: LatencyTarget) -> Step:
    answered = window.answered
    failed = [flight for flight in window.flights if flight.outcome in ("refused", "failed")]
    inputs = [flight.input_tokens for flight in answered or window.present if flight.input_tokens]
    outputs = [flight.output_tokens or flight.units for flight in answered]
    contexts = [f.input_tokens + (f.output_tokens or f.units) for f in answered if f.input_tokens]
    latencies = [(flight.ended_at or 0) - flight.sent_at for flight in answered]
    still_open = [flight for flight in window.flights if flight.ended_at is None]
    unstarted = [flight for flight in still_open if flight.first_token_at is None]
    # Leaving these out would let a server pass by starving some of its users.
    overdue_starts = _overdue(window, unstarted, target.first_token_seconds)
    overdue_ends = overdue_starts | _overdue(window, still_open, target.latency_seconds)
    return Step(
        users=users,
        seconds=window.seconds,
        requests=len(answered),
        refusals=sum(flight.outcome == "refused" for flight in failed),
        errors=sum(flight.outcome == "failed" for flight in failed),
        error_counts=_by_words(failed),
        mean_input_tokens=fmean(inputs) if inputs else None,
        mean_output_tokens=fmean(outputs) if outputs else None,
        largest_context_tokens=max(contexts, default=None),
        requests_per_second=len(answered) / window.seconds if answered else None,
        output_tokens_per_second=window.output_tokens / window.seconds,
        tokens_per_second_per_user=spread(_speeds(window)),
        first_token_seconds=spread([*_first_token_waits(window), *overdue_starts.values()]),
        latency_seconds=spread([*latencies, *overdue_ends.values()]),
        notes=_caveats(window, latencies, bool(failed), bool(overdue_ends)),
    )


def _overdue(window: Window, flights: list[Flight], seconds: float | None) -> dict[Flight, float]:
    ages = {flight: window.closed_at - flight.sent_at for flight in flights}
    return {flight: age for flight, age in ages.items() if seconds is not None and age > seconds}


def _first_token_waits(window: Window) -> list[float]:
    """With long answers, the only first tokens may be those of the users who just joined."""
    for since in (window.opened_at, window.began_at):
        waits = [
            flight.first_token_at - flight.sent_at
            for flight in window.flights
            if flight.first_token_at is not None and flight.first_token_at >= since
        ]
        if waits:
            break
    return waits


def _speeds(window: Window) -> list[float]:
    """Of each stream within the window, after its first token."""
    speeds: list[float] = []
    scraps: list[float] = []
    for flight in window.present:
        if flight.first_token_at is None or flight.last_token_at is None:
            continue
        units_before, since = window.marks.get(flight, (flight.first_units, flight.first_token_at))
        units, seconds = flight.units - units_before, flight.last_token_at - since
        is_whole = flight.outcome == "answered" and flight not in window.marks
        silent_seconds = 0 if flight.ended_at else window.closed_at - flight.last_token_at
        is_stalled = silent_seconds > max(seconds, window.seconds / 2)
        if is_stalled:
            seconds += silent_seconds
        if seconds > 0:
            is_telling = is_whole or is_stalled or units >= _FEWEST_UNITS_FOR_A_SPEED
            speed = units * window.tokens_per_unit(flight) / seconds
            (speeds if is_telling else scraps).append(speed)
    return speeds or scraps


def _by_words(failed: Sequence[Flight]) -> dict[str, int]:
    """Messages that differ only in their figures are one kind, shown by the first."""
    examples: dict[str, str] = {}
    counts = Counter(
        examples.setdefault(
            f"{flight.status}{re.sub('[0-9]+', '', flight.problem)}", flight.problem
        )
        for flight in failed
    )
    kinds = dict(counts.most_common(_MOST_KINDS_OF_ERROR))
    if others := len(failed) - sum(kinds.values()):
        kinds["other errors"] = others
    return kinds


def _caveats(
    window: Window, latencies: list[float], has_failures: bool, overdue: bool
) -> list[str]:
    answered, notes = window.answered, []
    if not answered and not has_failures:
        notes.append("No request finished, so latency is not known. Raise --step-seconds.")
    elif answered and window.seconds < _FEW_REQUESTS * fmean(latencies):
        notes.append(
            f"The step was shorter than {_FEW_REQUESTS} requests in a row, so throughput and first "
            "token can be far off. Raise --step-seconds to ten times the latency."
        )
    elif 0 < len(answered) < _FEW_REQUESTS:
        notes.append("Few requests finished, so percentiles are rough. Raise --step-seconds.")
    if overdue:
        notes.append("Requests that were overdue at the end count with their wait until then.")
    inputs = [(f.input_tokens, f.asked.input_tokens) for f in answered if f.input_tokens]
    outputs = [(f.output_tokens or f.units, f.asked.output_tokens) for f in answered]
    for what, pairs in (("Prompts", inputs), ("Answers", outputs)):
        got, asked = sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)
        if abs(got - asked) > _LENGTH_TOLERANCE * asked:
            notes.append(f"{what} were {'longer' if got > asked else 'shorter'} than asked.")
    return notes
