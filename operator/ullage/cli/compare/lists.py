"""Options that take several values, with commas between or repeated."""

import re
from collections.abc import Iterator, Sequence

from ullage.api.spec import MOST_TOKENS
from ullage.cli.terminal import bad_usage
from ullage.inputs.overrides import parse_tokens
from ullage.sizing.comparison import SHORTEST_TOKENS
from ullage.sizing.splits import MOST_GPUS

_MOST_VALUES = 16
# A comma before exactly three digits groups thousands, as in 8,192. Any other separates.
_LIST_ITEM = re.compile(r"[0-9]{1,3}(?:,[0-9]{3})+(?![^,;\s])|[0-9.]+ [kKmM](?![^,;\s])|[^,;\s]+")


def _items(option: str, values: Sequence[str]) -> Iterator[str]:
    for value in values:
        items = _LIST_ITEM.findall(value)
        if not 0 < len(items) <= _MOST_VALUES:
            raise bad_usage(f"{option} takes 1 to {_MOST_VALUES} values, with commas between.")
        yield from items


def parse_lengths_tokens(values: Sequence[str]) -> list[int]:
    lengths_tokens = set()
    for item in _items("--context", values):
        if re.fullmatch(r"[1-9][0-9]{2}(,[1-9][0-9]{2})+", item) and not _is_round(item):
            raise bad_usage(
                f"--context: {item!r} could be one length or several. Write "
                f"{item.replace(',', '')}, or repeat --context for each."
            )
        try:
            tokens = parse_tokens(item)
        except ValueError as error:
            raise bad_usage(f"--context: {error}.") from None
        if not SHORTEST_TOKENS <= tokens <= MOST_TOKENS:
            raise bad_usage(
                f"--context: {item!r} is not from {SHORTEST_TOKENS} to {MOST_TOKENS:,} tokens. "
                "Give each length its own unit, as in 4k,8k."
            )
        lengths_tokens.add(tokens)
    return sorted(lengths_tokens)


def _is_round(item: str) -> bool:
    """262,144 is one length, where 256,512 may be two."""
    return int(item.replace(",", "")) % 1024 == 0


def parse_counts(values: Sequence[str]) -> list[int]:
    items = list(_items("--gpus", values))
    for item in items:
        if not (re.fullmatch("[0-9]{1,2}", item) and 1 <= int(item) <= MOST_GPUS):
            raise bad_usage(f"--gpus: {item!r} is not a count from 1 to {MOST_GPUS}, as in 1,2,4.")
    return sorted(set(map(int, items)))
