"""What a column's heading or a key says about the values under it."""

import re
from functools import lru_cache
from typing import Literal

from ullage.inputs.prices.money import currency_in, period_in, words_of
from ullage.inputs.tables import normalized

Basis = Literal["gpu", "instance"]

_HEADINGS_BY_ROLE = {
    "gpu": "gpu gputype gpumodel gpuname gpuproduct card cardtype cardmodel graphicscard "
    "accelerator acceleratortype acceleratorname device",
    "count": "count qty quantity",
    "memory": "vram vramgb vramgib vrampergpu memory memorygb memorygib gpumemory gpumemorygb",
    "currency": "currency",
    "period": "period per unit billing billingperiod",
    "instance": "instance instancetype instancename instancesize machine machinetype node "
    "nodetype server servertype vm vmtype vmsize sku shape flavor flavour",
    "provider": "provider providername cloud cloudprovider vendor supplier region offer label "
    "plan tier",
    "name": "name product model type hardware",
}
_ROLE_BY_HEADING = {
    heading: role for role, headings in _HEADINGS_BY_ROLE.items() for heading in headings.split()
}
# A count that went unseen would pass a whole instance's price off as one GPU's.
_COUNT = re.compile(
    r"(#|n|no|num|number)(of)?(gpu|card|accelerator)s?"
    r"|(gpu|card|accelerator)(s(per[a-z]+)?|s?(#|count|qty|quantity))"
)
_PRICE_WORDS = {"price", "prices", "pricing", "cost", "costs", "rate", "demand", "spot"}
_PRICE_WORDS |= {"rent", "fee", "preis", "prix", "precio", "prezzo"}
_NOTE_WORDS = {"date", "updated", "source", "note", "notes", "url", "hours"}


@lru_cache(maxsize=1024)
def role_of(heading: str) -> str | None:
    """A price's heading also gives its units, so it is known by its words and not exactly."""
    words, name = words_of(heading), normalized(heading)
    if _COUNT.fullmatch(re.sub("[^a-z#$]", "", heading.lower())):
        return "count"
    if not currency_in(heading) and (role := _ROLE_BY_HEADING.get(name)):
        return role
    is_rate = period_in(heading) and ("per" in words or "/" in heading or name.endswith("ly"))
    is_price = currency_in(heading) or is_rate or _PRICE_WORDS.intersection(words)
    return "price" if is_price and _NOTE_WORDS.isdisjoint(words) else None


def basis_in(text: str) -> Basis | None:
    phrase = " ".join(words_of(text))
    per_gpu = re.search(r"\b(gpu|card|accelerator|each|unit price)\b", phrase)
    per_instance = re.search(r"\b(instance|machine|node|server|vm|total)\b", phrase)
    if bool(per_gpu) == bool(per_instance):
        return None
    return "gpu" if per_gpu else "instance"
