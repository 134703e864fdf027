"""Typed access to a config.json, with errors that name the key."""

import json
import re
from dataclasses import dataclass
from typing import Any

from ullage.api.base import Json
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
        super().__init__("InvalidModelConfig", f"config.json {problem}. {fix}")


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
        """The first of `keys` that is set, as a positive whole number."""
        for key in keys:
            value = self.get(key)
            if value is None:
                continue
            if not _is_number(value) or not 1 <= value <= most or value != int(value):
                raise self._wrong(key, f"a whole number from 1 to {most:,}")
            return int(value)
        return None

    def count_or_zero(self, *keys: str, most: int) -> int:
        """Like `count`, for settings that 0 switches off."""
        return self.count(*(key for key in keys if self.get(key) != 0), most=most) or 0

    def required_count(self, *keys: str, most: int) -> int:
        count = self.count(*keys, most=most)
        if count is None:
            raise MissingSetting(keys[0])
        return count

    def factor(self, key: str) -> float | None:
        value = self.get(key)
        if value is not None and not (_is_number(value) and 0 < value <= 100_000):
            raise self._wrong(key, "a number above 0 and at most 100,000")
        return None if value is None else float(value)

    def flag(self, key: str, *, default: bool = False) -> bool:
        value = self.get(key)
        if value not in (None, True, False):
            raise self._wrong(key, "true or false")
        return default if value is None else bool(value)

    def name(self, *keys: str) -> str | None:
        for key in keys:
            value = self.get(key)
            if value is None:
                continue
            if not isinstance(value, str) or not _NAME.fullmatch(value):
                raise self._wrong(key, "a short name")
            return value
        return None

    def items(self, key: str) -> list[Any]:
        value = self.get(key)
        if value is not None and not isinstance(value, list):
            raise self._wrong(key, "a list")
        return value or []

    def section(self, key: str) -> "Settings":
        value = self.get(key)
        if value is not None and not isinstance(value, dict):
            raise self._wrong(key, "an object")
        return Settings(value or {})

    def _wrong(self, key: str, expected: str) -> Refusal:
        return InvalidConfig(f"sets {key} to {shown(self.get(key))}, which is not {expected}")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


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
