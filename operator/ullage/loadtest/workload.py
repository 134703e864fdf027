"""The lengths of the requests. Pure."""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count
from statistics import fmean
from typing import NamedTuple

from ullage.api.refusal import Refusal

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Lengths(NamedTuple):
    input_tokens: int
    output_tokens: int
    weight: float = 1

    @property
    def context_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True)
class RequestMix:
    """The workload: prompt and answer lengths, each with a weight."""

    lengths: Sequence[Lengths]
    shared_prefix_tokens: int = 0
    """Part of each prompt's length."""
    trace_name: str | None = None

    @property
    def mean_input_tokens(self) -> float:
        return fmean([each.input_tokens for each in self.lengths], self._weights)

    @property
    def mean_output_tokens(self) -> float:
        return fmean([each.output_tokens for each in self.lengths], self._weights)

    @property
    def longest_input_tokens(self) -> int:
        return max(each.input_tokens for each in self.lengths)

    def draws(self) -> Iterator[Lengths]:
        """Evenly spread rather than random, so that each short step sees the whole mix."""
        ordered = sorted(self.lengths)
        bounds = list(accumulate(each.weight for each in ordered))
        for index in count():
            yield ordered[bisect(bounds, (0.5 + index * _GOLDEN_RATIO) % 1 * bounds[-1])]

    def within(self, context_tokens: int | None) -> "RequestMix":
        """A trace loses the requests that are too long. Stated lengths are refused."""
        if context_tokens is None:
            return self
        fitting = [each for each in self.lengths if each.context_tokens <= context_tokens]
        if len(fitting) == len(self.lengths) or (fitting and self.trace_name):
            return replace(self, lengths=fitting)
        longest = max(self.lengths, key=lambda each: each.context_tokens)
        raise Refusal(
            "ContextTooLong",
            f"{longest.input_tokens:,} input and {longest.output_tokens:,} output tokens exceed "
            f"the server's context of {context_tokens:,}. Ask for less with --input-tokens and "
            "--output-tokens.",
        )

    def describe(self) -> str:
        if self.trace_name:
            text = (
                f"lengths from {self.trace_name}, on average {self.mean_input_tokens:,.0f} tokens "
                f"in and {self.mean_output_tokens:,.0f} out"
            )
        else:
            total = sum(self._weights)
            text = "; ".join(
                (f"{each.weight / total:.0%} with " if self.lengths[1:] else "")
                + f"{each.input_tokens:,} tokens in and {each.output_tokens:,} out"
                for each in self.lengths
            )
        if self.shared_prefix_tokens:
            text += f", with a shared prefix of {self.shared_prefix_tokens:,}"
        return text

    @property
    def _weights(self) -> list[float]:
        return [each.weight for each in self.lengths]
