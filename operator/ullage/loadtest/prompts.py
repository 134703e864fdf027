"""Prompts of a given length in tokens, made without the model's tokenizer."""

from dataclasses import dataclass
from random import Random
from typing import Self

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


@dataclass(frozen=True)
class PromptScale:
    """How many tokens the server counts for a prompt of so many words."""

    template_tokens: float = 0
    tokens_per_word: float = 1

    @classmethod
    def through(cls, short: tuple[int, int], long: tuple[int, int]) -> Self | None:
        """From two pairs of words and tokens. None if the counts do not follow the length."""
        slope = (long[1] - short[1]) / (long[0] - short[0])
        return cls(short[1] - slope * short[0], slope) if slope > 0.1 else None

    def words(self, tokens: int) -> int:
        wanted = round((tokens - self.template_tokens) / self.tokens_per_word)
        return max(_FEWEST_OWN_WORDS, wanted)


def random_text(random: Random, words: int) -> str:
    return " ".join([_WORD_BY_BYTE[byte] for byte in random.randbytes(words)])


class Prompts:
    """Seeded by the system, so that no run finds an earlier one's prompts in a prefix cache."""

    def __init__(self, scale: PromptScale, shared_prefix_tokens: int = 0) -> None:
        self._scale = scale
        self._random = Random()
        shared_words = round(shared_prefix_tokens / scale.tokens_per_word)
        self._prefix = random_text(self._random, shared_words).split()

    def write(self, tokens: int) -> str:
        words = self._scale.words(tokens)
        shared = self._prefix[: words - _FEWEST_OWN_WORDS]
        return " ".join([*shared, random_text(self._random, words - len(shared))])
