"""YAML as kubectl reads it. Its parser and PyYAML disagree on which bare words are text."""

import math
import re

import yaml

from ullage.api.base import Json

_VALUE_BY_WORD: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]{1,16}|0o[0-7]{1,22}|0b[01]{1,64}|[1-9][0-9]{0,19})", re.I)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)(e[-+]?[0-9]+)?", re.I)


def unquoted_value(text: str) -> object:
    """What kubectl makes of a scalar without quotes: `Y` is true, `1e3` 1000 and `1:30` text."""
    if text in _VALUE_BY_WORD:
        return _VALUE_BY_WORD[text]
    if text[0] in "+-.0123456789":
        # After a leading point, an underscore is dropped only between digits.
        digits = re.sub(r"(?<=\d)_(?=\d)" if text[0] == "." else "_", "", text)
        digits = re.sub(r"^0b([-+])", r"\g<1>0b", digits)
        if _OCTAL.fullmatch(digits):
            return int(digits, 8)
        if _INTEGER.fullmatch(digits):
            return int(digits, 0)
        if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
            return int(number) if number.is_integer() else number
    return text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if unquoted_value(text) == text else "'"
        return self.represent_scalar(self.DEFAULT_SCALAR_TAG, text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(*documents: Json) -> str:
    """Text is quoted if either parser needs that, and a shared part is written out each time."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=100)
