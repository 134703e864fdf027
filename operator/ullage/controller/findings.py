"""Findings of one reconcile, and the conditions and events that they become."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from ullage.api.refusal import Refusal
from ullage.api.status import Condition, ConditionStatus, LLMDeploymentStatus

READY = "Ready"
AVAILABLE = "Available"
MODEL_RESOLVED = "ModelResolved"
PLANNED = "Planned"
PLAN_CURRENT = "PlanCurrent"
STORAGE_READY = "StorageReady"
SCHEDULED = "Scheduled"
ROLLED_OUT = "RolledOut"
GATEWAY_READY = "GatewayReady"
CALIBRATED = "Calibrated"
RESERVE_HELD = "ReserveHeld"
REMEDIATION = "Remediation"
AUTOSCALING = "Autoscaling"
RECONCILED = "Reconciled"

_LONGEST_MESSAGE_CHARACTERS = 3000


@dataclass(frozen=True)
class Finding:
    type: str
    status: ConditionStatus
    reason: str
    message: str
    warning: bool = False
    """Whether a person should look, as opposed to work that is under way."""

    @classmethod
    def problem(cls, type_: str, reason: str, message: str) -> Self:
        return cls(type_, "False", reason, message, warning=True)

    @classmethod
    def refused(cls, type_: str, refusal: Refusal) -> Self:
        return cls.problem(type_, refusal.reason, refusal.message)


PAUSED = Finding(RECONCILED, "False", "Paused", "spec.paused is set, so nothing is changed.")


def as_conditions(
    findings: Iterable[Finding], before: LLMDeploymentStatus, generation: int, now: datetime
) -> list[Condition]:
    def condition(finding: Finding) -> Condition:
        old = before.condition(finding.type)
        return Condition(
            type=finding.type,
            status=finding.status,
            reason=finding.reason,
            message=finding.message[:_LONGEST_MESSAGE_CHARACTERS],
            observed_generation=generation,
            last_transition_time=(
                old.last_transition_time if old and old.status == finding.status else now
            ),
        )

    return [condition(finding) for finding in findings]


def newsworthy(findings: Sequence[Finding], before: LLMDeploymentStatus) -> list[Finding]:
    """The findings that deserve an event: changed ones, and each reason only once."""
    news: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.type == READY):
        old = before.condition(finding.type)
        changed = old is None or (old.status, old.reason) != (finding.status, finding.reason)
        milestone = finding.type in (READY, MODEL_RESOLVED, PLANNED) and finding.status == "True"
        notice = finding == PAUSED or (finding.type, finding.status) == (PLAN_CURRENT, "False")
        if changed and (finding.warning or milestone or notice):
            news.setdefault(finding.reason, finding)
    return list(news.values())
