"""Facts of popular models, so that they can be planned offline and without a token."""

import re
from difflib import get_close_matches

from ullage.api.facts import ModelFacts
from ullage.models.catalog_table import ENTRIES
from ullage.models.config import facts_from_settings
from ullage.models.settings import Settings

CONFIG_BY_ID = {model_id: config for entry in ENTRIES for model_id, config in entry.items()}
_CONFIG_BY_KEY = {model_id.lower(): config for model_id, config in CONFIG_BY_ID.items()}
_GATED_OWNERS = ("meta-llama", "google")
_MOST_SUGGESTIONS = 3
_LEAST_LIKENESS = 0.75


def catalog_facts(model_id: str) -> ModelFacts | None:
    # Meta renamed these repositories.
    key = model_id.lower().replace("meta-llama/meta-llama-3.1-", "meta-llama/llama-3.1-")
    if key not in _CONFIG_BY_KEY:
        return None
    facts = facts_from_settings(Settings(_CONFIG_BY_KEY[key]), "catalog")
    return facts.model_copy(update={"gated": key.partition("/")[0] in _GATED_OWNERS})


def similar_ids(text: str) -> list[str]:
    """Up to three catalog ids that `text` may have meant, best first. The owner is optional."""
    wanted = _bare_name(text)
    id_by_name = {_bare_name(model_id): model_id for model_id in CONFIG_BY_ID}
    # A name that merely goes on, such as with -Instruct, beats one that differs in a digit.
    longer = [name for name in id_by_name if len(wanted) >= 4 and name.startswith(wanted)]
    names = sorted(longer, key=len) or get_close_matches(wanted, id_by_name, cutoff=_LEAST_LIKENESS)
    return [id_by_name[name] for name in names[:_MOST_SUGGESTIONS]]


def _bare_name(model_id: str) -> str:
    name = model_id.rpartition("/")[2].lower().removeprefix("meta-")
    return re.sub(r"[^a-z0-9]", "", name)
