"""Amounts of money, their currencies and their periods."""

import re
import unicodedata

from ullage.inputs.numbers import readings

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
