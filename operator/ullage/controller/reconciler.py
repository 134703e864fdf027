"""The one idempotent reconcile: observe, decide, apply, report."""

import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from pydantic import ValidationError

from ullage.api.base import Json
from ullage.api.refusal import Refusal
from ullage.api.resource import parse_resource
from ullage.api.status import LLMDeploymentStatus
from ullage.controller.decision import Decision, decide, failed
from ullage.controller.failures import unrecorded
from ullage.controller.findings import READY, ROLLED_OUT, Finding
from ullage.controller.logs import with_logs
from ullage.controller.metrics import OperatorMetrics
from ullage.controller.observation import Observation
from ullage.controller.observer import Key, Observer
from ullage.controller.replicas import choose_replicas
from ullage.controller.reporter import report
from ullage.kube.applier import Applier
from ullage.kube.client import Kube, KubeError
from ullage.kube.kinds import LLM_DEPLOYMENT
from ullage.manifests.installation import Installation
from ullage.scaling.policy import TICK_SECONDS, History

_log = logging.getLogger(__name__)

# ConfigMaps, claims and the passing of time are not watched, so unsettled deployments poll.
_UNSETTLED_SECONDS = 3.0
_RESYNC_SECONDS = 60.0


@dataclass(frozen=True)
class _LastLook:
    """With the status that was then written."""

    seen: Observation
    decision: Decision
    next_full_look: datetime


class Reconciler:
    def __init__(
        self, kube: Kube, observer: Observer, installation: Installation, metrics: OperatorMetrics
    ) -> None:
        self._kube = kube
        self._observer = observer
        self._installation = installation
        self._metrics = metrics
        self._appliers: dict[Key, Applier] = {}
        self._histories: dict[Key, History] = {}
        self._last_looks: dict[Key, _LastLook] = {}

    async def reconcile(self, key: Key, woken: bool) -> float | None:
        """Returns the seconds until the next look, or None once the LLMDeployment is gone."""
        last = self._last_looks.pop(key, None)
        if last and not woken and await self._load_changes_nothing(key, last):
            self._last_looks[key] = last
            return TICK_SECONDS
        try:
            with self._metrics.reconcile_seconds.time():
                return await self._full_look(key)
        except Exception:
            self._metrics.count_error(key)
            raise

    async def _full_look(self, key: Key) -> float | None:
        live = await self._kube.get(LLM_DEPLOYMENT, *key)
        if live is None or "deletionTimestamp" in live["metadata"]:
            self._appliers.pop(key, None)
            self._histories.pop(key, None)
            self._observer.forget(key)
            self._metrics.forget(key)
            return None
        now = datetime.now(UTC).replace(microsecond=0)
        before = _stored_status(live)
        decision, seen = _unchanged(before), None
        try:
            seen = await self._observer.observe(parse_resource(live), before, now)
            seen = await self._read(key, await with_logs(self._kube, seen))
            decision = decide(seen, self._installation)
            self._histories[key] = decision.replicas.history if decision.replicas else History()
            await self._carry_out(key, decision, seen)
        except Exception as error:
            if not (isinstance(error, KubeError) and error.transient):
                decision = _explained(decision, before, error)
                self._metrics.record(
                    key, seen, before, await report(self._kube, live, before, decision, now)
                )
            raise
        self._metrics.record(
            key, seen, before, await report(self._kube, live, before, decision, now)
        )
        seconds = _seconds_until_full_look(seen, decision)
        if not (seen.resource.spec.autoscaling and seen.deployment and decision.replicas):
            return seconds
        written = replace(seen, status=decision.status)
        self._last_looks[key] = _LastLook(written, decision, now + timedelta(seconds=seconds))
        return TICK_SECONDS

    async def _load_changes_nothing(self, key: Key, last: _LastLook) -> bool:
        """The quick look of each tick, which neither plans nor calls the API server."""
        if datetime.now(UTC) >= last.next_full_look:
            return False
        replicas = choose_replicas(await self._read(key, last.seen), last.decision.running)
        if replicas != last.decision.replicas:
            return False
        self._histories[key] = replicas.history
        return True

    async def _read(self, key: Key, seen: Observation) -> Observation:
        seen = await self._observer.with_readings(seen)
        return replace(seen, history=self._histories.get(key) or History())

    async def _carry_out(self, key: Key, decision: Decision, seen: Observation) -> None:
        applier = self._appliers.setdefault(key, Applier(self._kube))
        refused: list[KubeError] = []
        for mark in decision.marks:
            try:
                await self._kube.patch(mark)
            except KubeError as error:
                _log.warning("A busier pod may be the one to stop: %s", error.message)
        resize = decision.resize
        for manifest in decision.apply:
            kind, name = manifest["kind"], manifest["metadata"]["name"]
            try:
                await applier.apply(manifest, seen.children.get((kind, name)))
                if resize and (kind, name) == (resize["kind"], resize["metadata"]["name"]):
                    resize = None
            except KubeError as error:
                refused.append(error)
        if resize:
            await self._kube.patch(resize)
        if refused:
            # The Service may still lead to what would be deleted.
            raise refused[0]
        for live in decision.delete:
            await self._kube.delete(live)


def _seconds_until_full_look(seen: Observation, decision: Decision) -> float:
    if seen.resource.spec.paused:
        return _RESYNC_SECONDS
    if unrecorded(seen.engines, decision.status):
        return _UNSETTLED_SECONDS
    awaited = (finding for finding in decision.findings if finding.type in (READY, ROLLED_OUT))
    settled = all(finding.status == "True" for finding in awaited)
    return (
        _RESYNC_SECONDS if settled or decision.status.desired_replicas == 0 else _UNSETTLED_SECONDS
    )


def _stored_status(live: Json) -> LLMDeploymentStatus:
    try:
        return LLMDeploymentStatus.model_validate(live.get("status", {}))
    except ValidationError:
        _log.warning("The status is unreadable and is rebuilt")
        return LLMDeploymentStatus()


def _unchanged(before: LLMDeploymentStatus) -> Decision:
    findings = [Finding(c.type, c.status, c.reason, c.message) for c in before.conditions]
    return Decision(before, findings)


def _explained(decision: Decision, before: LLMDeploymentStatus, error: Exception) -> Decision:
    if isinstance(error, Refusal | KubeError):
        # A busy API server says nothing about whether the model serves.
        lasting = not (isinstance(error, KubeError) and error.overloaded)
        return failed(decision, before, error.reason, error.message, lasting=lasting)
    message = f"Ullage failed with {type(error).__name__}. The operator's log has the details."
    return failed(decision, before, "InternalError", message, lasting=True)
