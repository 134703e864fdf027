"""Writes status when it changed, and an event for each piece of news."""

import logging
from collections.abc import Iterator
from datetime import datetime

from ullage.api.base import Json
from ullage.api.resource import API_VERSION, GROUP, KIND
from ullage.api.status import LLMDeploymentStatus
from ullage.controller.decision import Decision
from ullage.controller.findings import READY, RECONCILED, Finding, as_conditions, newsworthy
from ullage.kube.client import Kube
from ullage.kube.errors import KubeError

_log = logging.getLogger(__name__)
_LONGEST_EVENT_CHARACTERS = 1024


async def report(
    kube: Kube, live: Json, before: LLMDeploymentStatus, decision: Decision, now: datetime
) -> LLMDeploymentStatus:
    """Returns the status that is now stored."""
    metadata = live["metadata"]
    conditions = as_conditions(decision.findings, before, metadata["generation"], now)
    status = decision.status.model_copy(update={"conditions": conditions})
    if _comparable(status) == _comparable(before):
        return before
    identity = {key: metadata[key] for key in ("name", "namespace", "uid")}
    kind = {"apiVersion": API_VERSION, "kind": KIND}
    try:
        await kube.apply({**kind, "metadata": identity, "status": status.to_json()}, "status")
    except KubeError as error:
        if "not declared in schema" in error.message:
            stale = _with_outdated_crd(live, before, now)
            await kube.apply({**kind, "metadata": identity, "status": stale}, "status")
        raise

    news = [(f.reason, f.message, f.warning) for f in newsworthy(decision.findings, before)]
    news += _happenings(status, before)
    for reason, message, warning in news:
        level = logging.WARNING if warning else logging.INFO
        _log.log(level, "%s", message, extra={"reason": reason})
        try:
            await kube.create(_event(kind | identity, reason, message, warning, now))
        except KubeError as error:
            _log.warning("An event was not recorded: %s", error.message)
    return status


def _happenings(
    status: LLMDeploymentStatus, before: LLMDeploymentStatus
) -> Iterator[tuple[str, str, bool]]:
    """News that is no change of a condition."""
    scaled = status.scaling.last_decision if status.scaling else None
    if scaled and scaled != (before.scaling.last_decision if before.scaling else None):
        reason = "ScaledUp" if scaled.to_replicas > scaled.from_replicas else "ScaledDown"
        yield reason, scaled.message, False
    if (failure := status.last_failure) and failure != before.last_failure:
        yield "EngineFailed", f"Pod {failure.pod} ({failure.phase}): {failure.cause}", True
    if status.pinned and before.pinned:
        for remedy in status.pinned.remedies or []:
            if remedy not in (before.pinned.remedies or []):
                yield "Remedied", remedy.message, True


def _with_outdated_crd(live: Json, before: LLMDeploymentStatus, now: datetime) -> Json:
    """Helm upgrades the operator and leaves the CRD, which then rejects the newer status."""
    message = (
        "The CRD is older than the operator, so status cannot be kept. Run `kubectl apply "
        "--server-side --force-conflicts -f crds/` from the operator's release."
    )
    findings = [Finding.problem(type_, "OutdatedCrd", message) for type_ in (READY, RECONCILED)]
    conditions = as_conditions(findings, before, live["metadata"]["generation"], now)
    return {**live.get("status", {}), "conditions": [entry.to_json() for entry in conditions]}


def _comparable(status: LLMDeploymentStatus) -> Json:
    """The API server keeps conditions in an order of its own."""
    fields = status.to_json()
    return fields | {"conditions": {entry["type"]: entry for entry in fields["conditions"]}}


def _event(subject: Json, reason: str, message: str, warning: bool, now: datetime) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": f"{subject['name']}-", "namespace": subject["namespace"]},
        "involvedObject": subject,
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:_LONGEST_EVENT_CHARACTERS],
        "source": {"component": "ullage"},
        "reportingComponent": f"{GROUP}/operator",
        "firstTimestamp": now.isoformat(),
        "lastTimestamp": now.isoformat(),
        "count": 1,
    }
