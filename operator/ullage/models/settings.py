"""Typed access to a config.json, with errors that name the key."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ullage.api.base import Json
from ullage.api.conditions import Reason
from ullage.api.refusal import Refusal
from ullage.api.text import decode_text

# Far beyond any published model: a larger value is a mistake.
MOST_LAYERS = 2_000
MOST_HEADS = 4_096
MOST_EXPERTS = 16_384
MOST_WIDTH = 2**21
MOST_VOCABULARY = 2**24
MOST_CONTEXT_TOKENS = 2**31

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}")


class InvalidConfig(Refusal):
    def __init__(self, problem: str) -> None:
        fix = "Use the file as the model's makers wrote it."
        super().__init__(Reason.INVALID_MODEL_CONFIG, f"config.json {problem}. {fix}")


class MissingSetting(InvalidConfig):
    def __init__(self, key: str) -> None:
        super().__init__(f"has no {key}")
        self.key = key


def shown(value: object) -> str:
    """A value from a file, short and free of control characters, for a message."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


@dataclass(frozen=True)
class Settings:
    """One object of a config. A key set to null counts as absent, as it does for vLLM."""

    values: Json

    def get(self, key: str) -> Any:
        return self.values.get(key)

    def count(self, *keys: str, most: int) -> int | None:
        expected = f"a whole number from 1 to {most:,}"
        value = self._first(keys, expected, lambda v: _is_within(v, most) and v == int(v))
        return None if value is None else int(value)

    def count_or_zero(self, *keys: str, most: int) -> int:
        """Like `count`, for settings that 0 switches off."""
        return self.count(*(key for key in keys if self.get(key) != 0), most=most) or 0

    def required_count(self, *keys: str, most: int) -> int:
        if (count := self.count(*keys, most=most)) is None:
            raise MissingSetting(keys[0])
        return count

    def factor(self, key: str) -> float | None:
        expected = "a number above 0 and at most 100,000"
        value = self._first([key], expected, lambda v: _is_within(v, 100_000))
        return None if value is None else float(value)

    def flag(self, key: str, *, default: bool = False) -> bool:
        value = self._first([key], "true or false", lambda v: v in (True, False))
        return default if value is None else bool(value)

    def name(self, *keys: str) -> str | None:
        value = self._first(keys, "a short name", lambda v: type(v) is str and _NAME.fullmatch(v))
        return None if value is None else str(value)

    def items(self, key: str) -> list[Any]:
        return self._first([key], "a list", lambda v: isinstance(v, list)) or []

    def section(self, key: str) -> "Settings":
        return Settings(self._first([key], "an object", lambda v: isinstance(v, dict)) or {})

    def _first(self, keys: Sequence[str], expected: str, is_valid: Callable[[Any], object]) -> Any:
        """The value of the first key that is set."""
        for key in keys:
            if (value := self.get(key)) is not None:
                if not is_valid(value):
                    raise InvalidConfig(f"sets {key} to {shown(value)}, which is not {expected}")
                return value
        return None


def _is_within(value: Any, most: int) -> bool:
    return type(value) in (int, float) and 0 < value <= most


def parse_settings(config_json: str | bytes) -> Settings:
    try:
        text = decode_text(config_json) if isinstance(config_json, bytes) else config_json
    except UnicodeDecodeError as error:
        raise InvalidConfig(f"is not UTF-8 text (byte {error.start})") from None
    # A ConfigMap that was made from a file keeps its byte-order mark.
    text = text.removeprefix("\ufeff")
    if not text.strip():
        raise InvalidConfig("is empty")
    if text.lstrip().startswith("<"):
        raise InvalidConfig("holds a web page, not JSON; download the raw file")
    try:
        values = json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InvalidConfig(f"is not valid JSON at {place} ({error.msg})") from None
    except (ValueError, RecursionError):
        raise InvalidConfig("holds an overlong number or is nested too deeply") from None
    if not isinstance(values, dict):
        raise InvalidConfig(f"holds {shown(values)} where an object of settings belongs")
    return Settings(values)
