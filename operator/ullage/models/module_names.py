"""Which modules a quantization config means by its names, globs and regular expressions."""

import re
from collections.abc import Iterable
from fnmatch import translate

_DOT = r"\\?\."
_USUAL_SPELLINGS = {
    rf"(model{_DOT})?language_model{_DOT}(?=lm_head)": "",
    rf"language_model{_DOT}model|model{_DOT}language_model|language_model|backbone": "model",
    r"block_sparse_moe|feed_forward(?!_)": "mlp",
    r"shared_(expert|mlp)\b": "shared_experts",
    r"\b(w1|gate_up_proj)\b": "gate_proj",
    r"\bw2\b": "down_proj",
    r"\bw3\b": "up_proj",
}
# A config is a stranger's file, and more repetition than this can keep a matcher busy for hours.
_MOST_REPEATS = 4
_MOST_CHOICES = 12
_MOST_PATTERNS = 2_000


class UnreadableQuantization(Exception):
    """The config quantises in a way that Ullage cannot count."""


def _usual_spelling(name: str) -> str:
    for pattern, usual in _USUAL_SPELLINGS.items():
        name = re.sub(pattern, usual, name)
    return name


class ModuleNames:
    """A plain entry names a module or one of its parents, in whole or from any dot on."""

    def __init__(self, entries: Iterable[object]) -> None:
        self._plain: set[str] = set()
        patterns = []
        for entry in entries:
            if not isinstance(entry, str):
                raise UnreadableQuantization
            name = _usual_spelling(entry)
            if name.startswith("re:"):
                patterns.append(_compiled(name.removeprefix("re:")))
            elif "*" in name:
                patterns.append(re.compile(f"{translate(name)}|{translate(f'{name}.*')}"))
            else:
                self._plain.add(name.strip("."))
        if len(patterns) > _MOST_PATTERNS:
            raise UnreadableQuantization
        self._patterns = patterns

    def __contains__(self, module: str) -> bool:
        words = module.split(".")
        runs = (".".join(words[i:j]) for j in range(1, len(words) + 1) for i in range(j))
        return (bool(self._plain) and not self._plain.isdisjoint(runs)) or any(
            pattern.match(module) for pattern in self._patterns
        )


def _compiled(pattern: str) -> re.Pattern[str]:
    repeats = len(re.findall(r"[*+{]", pattern))
    choices = len(re.findall(r"[(?]", pattern))
    if repeats > _MOST_REPEATS or choices > _MOST_CHOICES or re.search(r"\)[*+{]", pattern):
        raise UnreadableQuantization
    try:
        return re.compile(pattern)
    except (re.error, OverflowError):
        raise UnreadableQuantization from None
