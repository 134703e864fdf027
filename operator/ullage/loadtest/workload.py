"""What is sent: the lengths of the requests, and prompts made without the model's tokenizer."""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count
from random import Random
from statistics import fmean
from typing import NamedTuple

from ullage.api.refusal import Refusal

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# With its space each is one token in the common vocabularies, and four characters to a server
# that only estimates. So the count does not depend on which are drawn.
_TEXT = """
    act add age air all and any arm art ask bad bag bar bed big bit box boy bus but buy can cap car
    cat cup cut day did die dog dry due ear eat end eye far fat few fit fix fly for fun gas get god
    got gun had has her him his hit hot how ice its job key law lay led leg let lie log lot low man
    map may men met mix net new nor not now off oil old one our out own pay per put ran raw red row
    run sat saw say sea see set she sit six sky son sum sun tax ten the too top try two use van via
    war was way web who why win yes
"""
_WORD_BY_BYTE = _TEXT.split() * 2
_FEWEST_OWN_WORDS = 4
_RANDOM = Random()


class Lengths(NamedTuple):
    """One size of request that the load test sends, and how often relative to the others."""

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
    def mean_tokens(self) -> tuple[float, float]:
        """Of input and of output."""
        inputs, outputs, weights = zip(*self.lengths, strict=True)
        return fmean(inputs, weights), fmean(outputs, weights)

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
            means = "{:,.0f} tokens in and {:,.0f} out".format(*self.mean_tokens)
            text = f"lengths from {self.trace_name}, on average {means}"
        else:
            total = sum(each.weight for each in self.lengths)
            text = "; ".join(
                (f"{each.weight / total:.0%} with " if self.lengths[1:] else "")
                + f"{each.input_tokens:,} tokens in and {each.output_tokens:,} out"
                for each in self.lengths
            )
        if self.shared_prefix_tokens:
            text += f", with a shared prefix of {self.shared_prefix_tokens:,}"
        return text


def random_text(words: int) -> str:
    """Seeded by the system, so that no run finds an earlier one's prompts in a prefix cache."""
    return " ".join([_WORD_BY_BYTE[byte] for byte in _RANDOM.randbytes(words)])


class Prompts:
    """Writes prompts of a given length, from how many tokens a server counts for their words."""

    def __init__(self, prefix_tokens: int, template_tokens: float, tokens_per_word: float) -> None:
        self._template_tokens, self._tokens_per_word = template_tokens, tokens_per_word
        self._prefix = random_text(round(prefix_tokens / tokens_per_word)).split()

    def write(self, tokens: int) -> str:
        words = round((tokens - self._template_tokens) / self._tokens_per_word)
        shared = self._prefix[: max(0, words - _FEWEST_OWN_WORDS)]
        return " ".join([*shared, random_text(max(_FEWEST_OWN_WORDS, words - len(shared)))])
