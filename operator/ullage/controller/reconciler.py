"""The one idempotent reconcile: observe, decide, apply, report."""

import logging
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from pydantic import ValidationError

from ullage.api.base import Json
from ullage.api.refusal import Refusal
from ullage.api.resource import parse_resource
from ullage.api.status import Commitment, LLMDeploymentStatus
from ullage.controller.decision import Decision, decide, failed
from ullage.controller.failures import unrecorded
from ullage.controller.findings import READY, ROLLED_OUT, Finding
from ullage.controller.inventory import Inventory
from ullage.controller.logs import with_logs
from ullage.controller.metrics import OperatorMetrics
from ullage.controller.observation import Observation
from ullage.controller.observer import Key, Observer
from ullage.controller.replicas import Replicas, choose_replicas
from ullage.controller.reporter import report
from ullage.controller.turns import Turns, Urgency
from ullage.controller.workers import Cause
from ullage.kube.applier import Applier
from ullage.kube.client import Kube
from ullage.kube.errors import KubeError
from ullage.kube.kinds import LLM_DEPLOYMENT
from ullage.manifests.installation import Installation
from ullage.manifests.names import name_conflict
from ullage.scaling.policy import TICK_SECONDS, History

_log = logging.getLogger(__name__)

# ConfigMaps, claims and the passing of time are not watched, so unsettled deployments poll:
# often at first, and less so the longer nothing has changed.
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS, _POLL_SHARE_OF_QUIET = 3.0, 30.0, 0.1
_RESYNC_SECONDS = 60.0


@dataclass(frozen=True)
class _LastLook:
    """What the quick looks until the next full one go by."""

    seen: Observation
    replicas: Replicas
    running: Commitment | None
    next_full_look: datetime


@dataclass
class _Tracked:
    applier: Applier
    changed_at: datetime
    uid: str | None = None
    history: History = field(default_factory=History)
    last_look: _LastLook | None = None


class Reconciler:
    def __init__(
        self, kube: Kube, observer: Observer, installation: Installation, metrics: OperatorMetrics
    ) -> None:
        self._kube = kube
        self._observer = observer
        self._installation = installation
        self._metrics = metrics
        self._turns = Turns()
        self._tracked: dict[Key, _Tracked] = {}

    def stand_down(self) -> None:
        """Another operator may act now. What was applied stays known, as it is checked anyway."""
        for key in self._tracked:
            self._stop_following(key)

    def _stop_following(self, key: Key) -> None:
        self._tracked[key].history, self._tracked[key].last_look = History(), None
        self._observer.forget(key)
        self._metrics.forget(key)

    async def reconcile(self, key: Key, cause: Cause) -> float | None:
        """Returns the seconds until the next look, or None once the LLMDeployment is gone."""
        now = datetime.now(UTC)
        applier = Applier(self._kube, lambda live: name_conflict(live, key[1]))
        tracked = self._tracked.setdefault(key, _Tracked(applier, now))
        last, news = tracked.last_look, None
        urgency = Urgency.AUTOSCALED if last else Urgency.ROUTINE
        if cause is Cause.ITSELF:
            tracked.changed_at, urgency = now, min(urgency, Urgency.CHANGED)
        elif last and cause is Cause.TIME and now < last.next_full_look:
            if (news := await self._quick_look(tracked, last)) is None:
                return TICK_SECONDS
            urgency = Urgency.SCALING
        tracked.last_look = None
        try:
            async with self._turns.take(urgency):
                with self._metrics.reconcile_seconds.time():
                    return await self._full_look(key, tracked, news)
        except Exception:
            self._metrics.count_error(key)
            raise

    async def _quick_look(self, tracked: _Tracked, last: _LastLook) -> Observation | None:
        """The pods' readings, if they change anything. It neither plans nor calls the API."""
        tracked.last_look = None
        seen = await self._observer.with_readings(last.seen)
        replicas = choose_replicas(replace(seen, history=tracked.history), last.running)
        if replicas != last.replicas:
            return seen
        tracked.history, tracked.last_look = replicas.history, last
        return None

    async def _full_look(
        self, key: Key, tracked: _Tracked, news: Observation | None
    ) -> float | None:
        live = await self._kube.get(LLM_DEPLOYMENT, *key)
        if live is None or "deletionTimestamp" in live["metadata"]:
            self._stop_following(key)
            del self._tracked[key]
            return None
        uid = live["metadata"]["uid"]
        if tracked.uid not in (None, uid):
            # Deleted and made again since the last look.
            self._stop_following(key)
            news = None
        tracked.uid = uid
        now = datetime.now(UTC).replace(microsecond=0)
        before = _stored_status(live)
        decision, seen, quiet = _unchanged(before), None, now - tracked.changed_at
        try:
            seen = await self._observer.observe(parse_resource(live), before, now)
            seen = await with_logs(self._kube, seen)
            seen = seen.with_readings_of(news) if news else await self._observer.with_readings(seen)
            decision = decide(replace(seen, history=tracked.history), self._installation)
            tracked.history = decision.replicas.history if decision.replicas else History()
            await self._carry_out(tracked.applier, decision, seen)
        except Exception as error:
            if not (isinstance(error, KubeError) and error.transient):
                explained = _explained(decision, before, error)
                written = await report(self._kube, live, before, explained, now)
                self._metrics.record(key, seen, before, written)
                # A child that stays refused must not blind the autoscaler.
                if seen:
                    tracked.last_look = _last_look(seen, decision, _poll_seconds(quiet))
            raise
        written = await report(self._kube, live, before, decision, now)
        self._metrics.record(key, seen, before, written)
        seconds = _seconds_until_full_look(seen, decision, quiet)
        tracked.last_look = _last_look(seen, decision, seconds)
        return TICK_SECONDS if tracked.last_look else seconds

    async def _carry_out(self, applier: Applier, decision: Decision, seen: Observation) -> None:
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
                if error.retry_after_seconds:
                    raise
                refused.append(error)
        if resize:
            await self._kube.patch(resize)
        if refused:
            # The Service may still lead to what would be deleted.
            raise refused[0]
        for live in decision.delete:
            await self._kube.delete(live)


def _last_look(seen: Observation, decision: Decision, valid_seconds: float) -> _LastLook | None:
    """It is held for every autoscaled deployment, so it keeps only what quick looks read."""
    if not (seen.resource.spec.autoscaling and seen.deployment and decision.replicas):
        return None
    engines = {key: live for key, live in seen.children.items() if live is seen.deployment}
    lean = replace(seen, inventory=Inventory(), children=engines, jobs=(), config_map=None)
    return _LastLook(
        replace(lean, status=decision.status),
        replace(decision.replicas, history=History()),
        decision.running,
        seen.now + timedelta(seconds=valid_seconds),
    )


def _seconds_until_full_look(seen: Observation, decision: Decision, quiet: timedelta) -> float:
    awaited = (finding for finding in decision.findings if finding.type in (READY, ROLLED_OUT))
    settled = all(finding.status == "True" for finding in awaited)
    settled = settled or decision.status.desired_replicas == 0
    if seen.resource.spec.paused or (settled and not unrecorded(seen.engines, decision.status)):
        return _RESYNC_SECONDS
    return _poll_seconds(quiet)


def _poll_seconds(quiet: timedelta) -> float:
    poll_seconds = _POLL_SHARE_OF_QUIET * quiet.total_seconds()
    return min(max(_FIRST_POLL_SECONDS, poll_seconds), _LONGEST_POLL_SECONDS)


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
