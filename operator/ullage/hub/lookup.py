"""Facts for whatever a user names on the command line."""

import os
import re
from pathlib import Path

from ullage.api.conditions import Reason
from ullage.api.facts import ModelFacts
from ullage.api.refusal import Refusal
from ullage.hub.folder import read_config_file, read_folder
from ullage.models.catalog import catalog_facts, similar_ids

_HUB_PAGE = re.compile(r"(?:https?://)?(?:huggingface\.co|hf\.co)/([^/]+/[^/?#]+)/?")
_PATH = re.compile(r"[./~].*|.*\.json|.*/.*/.*|.*\\.*|.*/", re.DOTALL)
_HUB_UNAVAILABLE = (
    Reason.HUB_UNREACHABLE,
    Reason.HUB_RATE_LIMITED,
    Reason.TOKEN_MISSING,
    Reason.ACCESS_DENIED,
)


def lookup_model(reference: str, revision: str | None = None) -> ModelFacts:
    """`reference` is a folder, a config.json or a hub id, tried in that order."""
    if reference and os.path.lexists(reference):
        path = Path(reference)
        if revision:
            message = f"{path} is on this machine and has no revisions. Leave it out."
            raise Refusal(Reason.REVISION_NOT_FOUND, message)
        return read_folder(path) if path.is_dir() else read_config_file(path)
    if page := _HUB_PAGE.fullmatch(reference):
        return _read_id(page[1], revision)
    if _PATH.fullmatch(reference):
        raise Refusal(
            Reason.MODEL_NOT_FOUND,
            f"There is no file or folder {reference}. Name a model's folder, its config.json, or "
            "its id on the hub, such as Qwen/Qwen3-8B.",
        )
    return _read_id(reference, revision)


def _read_id(model_id: str, revision: str | None) -> ModelFacts:
    known = catalog_facts(model_id)
    if known and not revision:
        return known
    similar = [] if known else similar_ids(model_id)
    suggestion = f" Did you mean {' or '.join(similar)}?" if similar else ""
    if similar and "/" not in model_id:
        raise Refusal(
            Reason.MODEL_NOT_FOUND, f"{model_id} lacks its owner, as in OWNER/NAME.{suggestion}"
        )

    # Imported late: huggingface_hub would slow down every plan from the catalog.
    from ullage.hub.repository import read_repository

    try:
        return read_repository(model_id, revision)
    except Refusal as refusal:
        if known and refusal.reason in _HUB_UNAVAILABLE:
            note = (
                f"Revision {revision} could not be read ({refusal.reason}), so these are the "
                "catalog's figures for the main branch."
            )
            return known.model_copy(update={"assumptions": [*known.assumptions, note]})
        if refusal.reason in (Reason.MODEL_NOT_FOUND, Reason.HUB_UNREACHABLE, Reason.ACCESS_DENIED):
            raise Refusal(refusal.reason, refusal.message + suggestion) from None
        raise
