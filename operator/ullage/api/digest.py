"""Short, stable fingerprints."""

import hashlib
import json

from ullage.api.base import Json, Record


def digest(*parts: object) -> str:
    """Defaults are left out, so that a release with a new field changes no digest."""
    text = json.dumps(parts, sort_keys=True, default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _as_json(record: Record) -> Json:
    return record.model_dump(mode="json", by_alias=True, exclude_defaults=True)
