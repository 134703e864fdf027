"""Facts of popular models, so that they can be planned offline and without a token."""

import re
from difflib import get_close_matches

from ullage.api.facts import ModelFacts
from ullage.models.catalog_table import ENTRIES, GATED_OWNERS, OLD_PREFIXES
from ullage.models.config import facts_from_settings
from ullage.models.settings import Settings

_CONFIG_BY_ID = {model_id.lower(): entry.config for entry in ENTRIES for model_id in entry.ids}
_MOST_SUGGESTIONS = 3
_LEAST_LIKENESS = 0.75


def catalog_ids() -> list[str]:
    return [model_id for entry in ENTRIES for model_id in entry.ids]


def catalog_facts(model_id: str) -> ModelFacts | None:
    key = model_id.lower()
    for old, new in OLD_PREFIXES.items():
        key = key.replace(old.lower(), new.lower())
    if key not in _CONFIG_BY_ID:
        return None
    facts = facts_from_settings(Settings(_CONFIG_BY_ID[key]), "catalog")
    return facts.model_copy(update={"gated": key.partition("/")[0] in GATED_OWNERS})


def similar_ids(text: str) -> list[str]:
    """Up to three catalog ids that `text` may have meant, best first. The owner is optional."""
    wanted = _bare_name(text)
    id_by_name = {_bare_name(model_id): model_id for model_id in catalog_ids()}
    # A name that merely goes on, such as with -Instruct, beats one that differs in a digit.
    longer = [name for name in id_by_name if len(wanted) >= 4 and name.startswith(wanted)]
    names = sorted(longer, key=len) or get_close_matches(wanted, id_by_name, cutoff=_LEAST_LIKENESS)
    return [id_by_name[name] for name in names[:_MOST_SUGGESTIONS]]


def _bare_name(model_id: str) -> str:
    name = model_id.rpartition("/")[2].lower().removeprefix("meta-")
    return re.sub(r"[^a-z0-9]", "", name)
