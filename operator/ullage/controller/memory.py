"""What earlier reconciles pinned: from status, or from the Deployment when status is lost."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from ullage.api.resource import REPLAN_ANNOTATION
from ullage.api.status import Commitment, ResolvedModel
from ullage.controller.observation import Observation
from ullage.manifests.names import PINNED_ANNOTATION


@dataclass(frozen=True)
class Memory:
    commitment: Commitment | None
    models: tuple[ResolvedModel, ...]
    replan: str
    """Removing the annotation, as GitOps tools do, is not a request to plan again."""


def recall(seen: Observation) -> Memory:
    status, commitment = seen.status, None
    if status.model and status.plan and status.pinned:
        commitment = Commitment(model=status.model, plan=status.plan, pinned=status.pinned)
    elif seen.deployment:
        text = seen.deployment["metadata"].get("annotations", {}).get(PINNED_ANNOTATION, "")
        with suppress(ValidationError):
            commitment = Commitment.model_validate_json(text)
    # The running model comes first: undoing a refused edit must bring back its revision.
    models = tuple(filter(None, (commitment.model if commitment else None, status.model)))
    last_replan = commitment.pinned.replan if commitment else ""
    return Memory(
        commitment, models, seen.resource.metadata.annotations.get(REPLAN_ANNOTATION, last_replan)
    )
