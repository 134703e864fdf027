"""What a column's heading or a key says about the values under it."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from ullage.inputs.prices.units import currency_in, period_in, words_of


class Basis(StrEnum):
    GPU = "gpu"
    INSTANCE = "instance"


_CARD = r"(gpu|card|accelerator|graphics card|device)"
_MACHINE = r"(instance|machine|node|server|vm)"
# The first pattern that matches the whole heading gives its role.
_PATTERN_BY_ROLE = {
    "gpu": rf"{_CARD}( (type|model|name|product))?",
    "count": rf"((number|num|no|n)( of)? )?{_CARD}s( per {_MACHINE})?|({_CARD}s? )?"
    rf"(count|qty|quantity)|(number|num|no)( of)? {_CARD}",
    "memory": rf"(vram|({_CARD} )?(memory|mem))( per {_CARD})?( (gb|gib))?",
    "currency": r"currency|ccy",
    "period": r"period|per|unit|billing( period)?",
    "instance": rf"{_MACHINE}( (type|name|size))?|sku|shape|flavou?r",
    "provider": r"(cloud )?(provider|vendor|supplier)( name)?|cloud|region|offer|label|plan|tier",
    "name": r"name|product|model|type|hardware",
}
_PRICE_WORDS = frozenset(
    {"price", "prices", "pricing", "cost", "costs", "rate", "rent", "fee", "demand", "spot"}
    | {"preis", "prix", "precio", "prezzo"}
)
_DATE_WORDS = frozenset({"date", "updated", "source", "note", "notes", "checked", "url"})


@dataclass(frozen=True)
class Heading:
    role: str | None
    currency: str | None = None
    period: str | None = None
    basis: Basis | None = None


@lru_cache(maxsize=1024)
def read_heading(text: str) -> Heading:
    words = words_of(text)
    phrase = " ".join(words)
    currency, period = currency_in(text), period_in(text)
    if not currency:
        counts = "#" in text and re.fullmatch(rf"(of )?{_CARD}s?", phrase)
        for role, pattern in _PATTERN_BY_ROLE.items():
            if re.fullmatch(pattern, phrase):
                return Heading("count" if counts else role)
    is_rate = period and ("per" in words or "/" in text or phrase.endswith("ly"))
    is_price = currency or _PRICE_WORDS.intersection(words) or (is_rate and "hours" not in words)
    if not is_price or _DATE_WORDS.intersection(words):
        return Heading(None)
    return Heading("price", currency, period, basis_in(text))


def basis_in(text: str) -> Basis | None:
    phrase = " ".join(words_of(text))
    per_gpu = re.search(rf"\b({_CARD}|each|unit price)\b", phrase)
    per_instance = re.search(rf"\b({_MACHINE}|total)\b", phrase)
    if bool(per_gpu) == bool(per_instance):
        return None
    return Basis.GPU if per_gpu else Basis.INSTANCE


def is_header(cells: list[str]) -> bool:
    roles = {read_heading(cell).role for cell in cells}
    return "price" in roles and names_gpus(cells)


def names_gpus(cells: list[str]) -> bool:
    return any(read_heading(cell).role in ("gpu", "name", "instance") for cell in cells)
