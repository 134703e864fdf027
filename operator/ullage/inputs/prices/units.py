"""Amounts of money, their currencies and their periods."""

import re
import unicodedata
from dataclasses import dataclass

_SIGN_BY_CODE = {
    **dict.fromkeys(("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "MXN", "TWD", "BRL"), "$"),
    **dict.fromkeys(("JPY", "CNY", "RMB"), "¥"),
    **{"EUR": "€", "GBP": "£", "INR": "₹", "KRW": "₩", "ILS": "₪"},
    **dict.fromkeys(("CHF", "SEK", "NOK", "DKK", "PLN", "CZK", "HUF", "ZAR", "AED"), ""),
}
_CODE_BY_SPELLING = {"euro": "EUR", "euros": "EUR", "dollar": "$", "dollars": "$"}
_CODE_BY_DOLLAR = {"US": "USD", "C": "CAD", "CA": "CAD", "A": "AUD", "AU": "AUD", "R": "BRL"}
_PERIOD_BY_WORD = {
    **dict.fromkeys(("s", "sec", "second"), "second"),
    **dict.fromkeys(("min", "minute"), "minute"),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hourly"), "hour"),
    **dict.fromkeys(("day", "daily"), "day"),
    **dict.fromkeys(("wk", "week", "weekly"), "week"),
    **dict.fromkeys(("mo", "mth", "month", "monthly"), "month"),
    **dict.fromkeys(("yr", "year", "yearly", "annual", "annually"), "year"),
}
_FILLERS = frozenset({"per", "a", "an", "gpu", "card", "instance", "node", "each"})
_DOLLAR = re.compile(rf"\b({'|'.join(_CODE_BY_DOLLAR)})\$")
_COMMITMENT = re.compile(r"(?<![0-9.,])([135][ -]?(yr|year)|(12|24|36)[ -]?month)", re.IGNORECASE)
_NUMBER = re.compile(r"[.,]?[0-9]+(?:[.,][0-9]+|[ '\u2019_][0-9]{3})*(?:[eE][-+]?[0-9]{1,2})?\.?")
_THOUSANDS_OR_FRACTION = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")


def plain(text: str) -> str:
    """Full-width digits, typographic dashes and invisible marks, as pasted from web pages."""
    text = re.sub("[\u00ad\u200b-\u200f\u2060\ufeff]", "", unicodedata.normalize("NFKC", text))
    return re.sub("[\u2010-\u2015\u2212]", "-", text).strip()


def words_of(text: str) -> list[str]:
    """`pricePerHour`, `price_per_hour` and `Price per hour` are the same words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{3})(?=[A-Z][a-z])", " ", plain(text))
    return re.findall(r"[^\W_]+", spaced.lower().replace("(s)", "s"))


def currency_in(text: str) -> str | None:
    for word in re.findall(r"[a-z]+", " ".join(words_of(text))):
        if word.upper() in _SIGN_BY_CODE or word in _CODE_BY_SPELLING:
            return _CODE_BY_SPELLING.get(word, word.upper())
    if dollar := _DOLLAR.search(text):
        return _CODE_BY_DOLLAR[dollar[1]]
    return next((char for char in text if unicodedata.category(char) == "Sc"), None)


def same_currency(one: str, other: str) -> bool:
    """A sign agrees with any code that is written with it."""
    return one in (other, _SIGN_BY_CODE.get(other)) or other == _SIGN_BY_CODE.get(one)


def period_in(text: str) -> str | None:
    # The term of a commitment, as in "1 year reserved", is not what the price is for.
    phrase = " ".join(words_of(_COMMITMENT.sub("", text)))
    words = re.findall(r"[a-z]+", phrase)
    return next((_PERIOD_BY_WORD[word] for word in words if word in _PERIOD_BY_WORD), None)


@dataclass(frozen=True)
class Amount:
    digits: str
    """With its points and commas, whose meaning may depend on the rest of the list."""

    @property
    def decimal_mark(self) -> str | None:
        """The mark that this amount proves the list to use."""
        marks = re.findall("[.,]", self.digits)
        if not marks or _THOUSANDS_OR_FRACTION.fullmatch(self.digits):
            return None
        last: str = marks[-1]
        return last if marks.count(last) == 1 else _other_mark(last)

    def value(self, list_mark: str | None) -> float:
        """Raises ValueError with the fix."""
        if _THOUSANDS_OR_FRACTION.fullmatch(self.digits) and not list_mark:
            whole, rest = re.split("[.,]", self.digits)
            raise ValueError(
                f"could mean {whole}{rest} or a little over {whole}. Write {whole}{rest} or "
                f"{whole}.{rest}0"
            )
        mark = self.decimal_mark or list_mark or "."
        whole, _, fraction = self.digits.partition(mark)
        group = re.escape(_other_mark(mark))
        grouped = rf"[0-9]*|[0-9]{{1,3}}({group}[0-9]{{2,3}})*{group}[0-9]{{3}}"
        if not (re.fullmatch(grouped, whole) and re.fullmatch("[0-9]*", fraction)):
            raise ValueError("is not a number. Write it as 1234.50")
        value = float(f"{whole.replace(_other_mark(mark), '')}.{fraction}")
        if not 1e-9 <= value <= 1e12:
            raise ValueError("is out of range. Write a price above zero, or leave it empty")
        return value


def read_amount(text: str) -> Amount:
    """One number, with at most a currency and a period around it."""
    number = _NUMBER.search(text)
    rest = text.replace(number[0], " ", 1) if number else text
    strange = [
        word
        for word in words_of(_DOLLAR.sub("", rest))
        if word not in _FILLERS and word not in _PERIOD_BY_WORD and not currency_in(word)
    ]
    if not number or strange or "%" in rest or re.search("[-(]", text[: number.start()]):
        raise ValueError("is not a price. Write one number above zero, such as 0.80 or $0.80/hr")
    digits = re.sub(r"[ '\u2019_]", "", number[0]).removesuffix(".")
    if re.fullmatch(r"[0-9]+([.,][0-9]+)?[eE].*", digits):
        digits = f"{float(digits.replace(',', '.')):.12f}"
    return Amount(digits)


def _other_mark(mark: str) -> str:
    return "," if mark == "." else "."
