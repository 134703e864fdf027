"""What the words of a price list mean: its headings, currencies and periods."""

import re
import unicodedata
from functools import lru_cache

from ullage.inputs.tables import normalized, readings

_HEADINGS_BY_ROLE = {
    "gpu": "(gpu|card|accelerator)(type|model|name|product)?|graphicscard|device",
    "count": "count|qty|quantity",
    "memory": "((gpu)?(vram|mem|memory)|gpuram)(size)?((per)?gpu)?(gb|gib)?",
    "currency": "(billing|price)?currency(code)?",
    "period": "(billing|price|pricing)?(period|unit|cycle|interval)|per|billing|unitofmeasure",
    "instance": "(instance|machine|node|server|vm)(type|name|size)?|sku|shape|flavou?r",
    "provider": "provider(name)?|cloud(provider)?|vendor|supplier|region|offer|label|plan|tier",
    "name": "name|product|model|type|hardware",
}
# A count that went unseen would pass a whole instance's price off as one GPU's.
_COUNT = re.compile(
    r"(#|n|no|num|number)(of)?(gpu|card|accelerator)s?"
    r"|(gpu|card|accelerator)(s(per[a-z]+|(in)?(instance|node))?|s?(#|count|qty|quantity))"
)
_COUNT_WORDS = {"gpus", "cards", "count", "number", "num", "units", "amount", "qty", "quantity"}
_PRICE_WORDS = {"price", "prices", "pricing", "cost", "costs", "rate", "demand", "spot"}
_NOTE_WORDS = {"date", "updated", "source", "note", "notes", "url", "hours"}
_SIGN_BY_CODE = {
    **dict.fromkeys(("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "MXN", "TWD", "BRL"), "$"),
    **dict.fromkeys(("JPY", "CNY", "RMB"), "¥"),
    **{"EUR": "€", "GBP": "£", "INR": "₹", "KRW": "₩", "ILS": "₪"},
    **dict.fromkeys(("CHF", "SEK", "NOK", "DKK", "PLN", "CZK", "HUF", "ZAR", "AED"), ""),
}
_CURRENCY_BY_WORD = {code.lower(): code for code in _SIGN_BY_CODE}
_CURRENCY_BY_WORD |= {"us": "USD", "euro": "EUR", "euros": "EUR", "dollar": "$", "dollars": "$"}
_PERIOD_BY_WORD = {
    **dict.fromkeys(("s", "sec", "second"), "second"),
    **dict.fromkeys(("min", "minute"), "minute"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hourly"), "hour"),
    **dict.fromkeys(("day", "daily"), "day"),
    **dict.fromkeys(("wk", "week", "weekly"), "week"),
    **dict.fromkeys(("mo", "mth", "month", "monthly"), "month"),
    **dict.fromkeys(("yr", "year", "yearly", "annual", "annually"), "year"),
}
_WORDS_IN_A_PRICE = {"per", "an", "each", "gpu", "card", "instance", "node"}
_WORDS_IN_A_PRICE |= {*_CURRENCY_BY_WORD, *_PERIOD_BY_WORD}
_COMMITMENT = re.compile(r"(?<![0-9.,])([135][ -]?(yr|year)|(12|24|36)[ -]?month)", re.IGNORECASE)
_PRICE = re.compile(r"(?P<before>[^\d.,(%-]*)(?P<number>[.,]?\d(.*\d)?)(?P<after>[^\d%]*)")


def words_of(text: str) -> list[str]:
    """`pricePerHour`, `price_per_hour` and `Price per hour` are the same words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{3})(?=[A-Z][a-z])", " ", text)
    return re.findall(r"[^\W_]+", spaced.lower().replace("(s)", "s"))


def currency_in(text: str) -> str | None:
    codes = (_CURRENCY_BY_WORD.get(word) for word in words_of(text) if word != "us" or "$" in text)
    signs = (char for char in text if unicodedata.category(char) == "Sc")
    return next(filter(None, codes), None) or next(signs, None)


def period_in(text: str) -> str | None:
    # The term of a commitment, as in "1 year reserved", is not what the price is for.
    words = words_of(_COMMITMENT.sub("", text))
    return next(filter(None, map(_PERIOD_BY_WORD.get, words)), None)


def same_unit(one: str, other: str) -> bool:
    """A currency's sign agrees with any code that is written with it."""
    return one in (other, _SIGN_BY_CODE.get(other)) or other == _SIGN_BY_CODE.get(one)


def number_in(price: str) -> str | None:
    """The number of a price, if at most a currency and a period stand around it."""
    match = _PRICE.fullmatch(price)
    if match and _WORDS_IN_A_PRICE.issuperset(words_of(f"{match['before']} {match['after']}")):
        return match["number"] if readings(match["number"]) else None
    return None


@lru_cache(maxsize=1024)
def role_of(heading: str) -> str | None:
    """A price's heading also gives its units, so it is known by its words and not exactly."""
    words, name = words_of(heading), normalized(heading)
    if _COUNT.fullmatch(re.sub("[^a-z#$]", "", heading.lower())):
        return "count"
    for role, pattern in _HEADINGS_BY_ROLE.items():
        if re.fullmatch(pattern, name) and not currency_in(heading):
            return role
    is_rate = period_in(heading) and ("per" in words or "/" in heading or name.endswith("ly"))
    is_price = currency_in(heading) or is_rate or _PRICE_WORDS.intersection(words)
    return "price" if is_price and _NOTE_WORDS.isdisjoint(words) else None


def is_surely_price(heading: str, cell: str) -> bool:
    """`Per hour` is a price, but `Tokens per hour` is a rate of something else."""
    words, currency = set(words_of(heading)), currency_in(f"{heading} {cell}")
    return bool(currency or words & _PRICE_WORDS or words <= _WORDS_IN_A_PRICE)


def may_count_gpus(heading: str, cell: str) -> bool:
    is_count = "#" in heading or not _COUNT_WORDS.isdisjoint(words_of(heading))
    is_of_others = re.search("cpu|core|disk", heading.lower())
    return is_count and not is_of_others and bool(re.fullmatch(r"([2-9]|[1-9]\d)(\.0)?", cell))


def basis_in(text: str) -> str | None:
    """What a price is for: `gpu` or `instance`."""
    phrase = " ".join(words_of(text))
    per_gpu = re.search(r"\b(gpu|card|accelerator|each|unit price)\b", phrase)
    per_instance = re.search(r"\b(instance|machine|node|server|vm|total)\b", phrase)
    if bool(per_gpu) == bool(per_instance):
        return None
    return "gpu" if per_gpu else "instance"
