"""A request that one replica has been given, as its ledger records it."""

from dataclasses import dataclass

from ullage.admission.ticket import AdmissionRequest


@dataclass(slots=True, eq=False)
class LedgerEntry:
    request: AdmissionRequest
    admitted_at: float
    prompt_tokens: int
    """The request's, unless that is an estimate above what the replica would accept."""
    most_steps: float
    """The longest that each of its answers can get."""
    shared_tokens: int
    """The part of its prompt that a running request already held."""
    uncached_tokens: int = 0
    """The part of its prompt that the engine has to compute."""

    started_step: float | None = None
    """The engine's step at which its prompt was known to be in the cache."""
    steps: int = 0
    """The length of each answer at the last reading."""
    reserved_tokens: float = 0.0
    """Growth that it is unlikely to exceed."""

    queued_tokens: int = 0
    """Its uncached tokens, and those that the engine had to compute before them."""
    started_by_prompt_total: float = 0.0
    """The engine's prompt counter will have passed this when it has started."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.steps * self.request.sequences
