"""Numbers with a decimal point or a decimal comma. `1,234` can be either, and is never guessed."""

import math
import re
from collections.abc import Iterable
from itertools import islice

from ullage.inputs.files import LineError, quoted

_PATTERN_BY_MARK = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}(?P<gap>[{other}'\u2019_\s])(\d{{2,3}}(?P=gap))*\d{{3}})"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_ENOUGH_PROOFS = 1000


def readings(text: str) -> dict[str, float]:
    """The number that the text is, for each decimal mark with which it is one."""
    found = {}
    for mark, pattern in _PATTERN_BY_MARK.items():
        if match := pattern.fullmatch(text):
            digits = text.replace(match["gap"], "") if match["gap"] else text
            try:
                number = float(digits.replace(mark, "."))
            except ValueError:
                continue
            if math.isfinite(number):
                found[mark] = number
    return found


def proven_decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that numbers such as `0,80` show a file to use, unless they disagree."""
    proofs = (found for text in texts if not text.isdigit() and len(found := readings(text)) == 1)
    marks = {mark for found in islice(proofs, _ENOUGH_PROOFS) for mark in found}
    return marks.pop() if len(marks) == 1 else None


def read_number(line: int, text: str, decimal_mark: str | None) -> float | None:
    """None for what is not a number."""
    found = readings(text)
    if decimal_mark in found:
        return found[decimal_mark]
    if len(values := set(found.values())) > 1:
        whole, fraction = f"{max(values):.0f}", f"{min(values):.4f}"
        problem = (
            f"{quoted(text)} has a mark for thousands or a fraction. Write {whole} or {fraction}"
        )
        raise LineError(line, problem, "--decimal-mark")
    return values.pop() if values else None
