"""Turns the engines' exits into `lastFailure`, with what the gateways and agents saw before."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from ullage.api.diagnosis import Diagnosis
from ullage.api.failure import Crash, Failure, Incident, Traffic
from ullage.api.gateway_report import GatewayReport
from ullage.api.status import LLMDeploymentStatus
from ullage.controller.decide.observed import AgentReadings
from ullage.controller.decide.tenants import with_gpu_history
from ullage.kube.pods import Pod

_CRASHES_KEPT = 20
_REQUESTS_SHOWN = 3
# vLLM fails its requests at once, and may take a while to exit. Nodes' clocks differ a little.
_BEFORE_EXIT, _AFTER_EXIT = timedelta(minutes=3), timedelta(seconds=15)
_BEFORE_SERVING = ("preflight", "weights", "profile", "kv_cache", "graph_capture", "warmup")


@dataclass(frozen=True)
class Failures:
    """The last failure in full, and the recent ones in brief."""

    last: Failure | None
    crashes: list[Crash]


def unrecorded(engines: Sequence[Pod], status: LLMDeploymentStatus) -> list[Pod]:
    """Those whose last exit is not yet in status, oldest first."""
    known = status.recent_crashes or []
    recorded = {(crash.pod, crash.time) for crash in known}
    exits = [
        (ended, pod)
        for pod in engines
        if (ended := pod.last_exit_at)
        and (pod.name, ended) not in recorded
        and (len(known) < _CRASHES_KEPT or ended > known[0].time)
    ]
    return [pod for _, pod in sorted(exits, key=lambda exit_: exit_[0])]


def record_failures(
    status: LLMDeploymentStatus,
    engines: Sequence[Pod],
    diagnoses: Mapping[str, Diagnosis],
    gateways: Mapping[str, GatewayReport],
    agents: AgentReadings | None,
    now: datetime,
) -> Failures:
    last, crashes = status.last_failure, list(status.recent_crashes or [])
    for pod in unrecorded(engines, status):
        if (diagnosis := diagnoses.get(pod.name)) is None:
            continue
        failure = _failure(pod, diagnosis, gateways.values(), now)
        if agents and (history := agents.histories.get(str(pod.node_name))):
            failure = with_gpu_history(failure, pod, history, status.plan)
        crashes.append(Crash(**{name: getattr(failure, name) for name in Crash.model_fields}))
        last = failure if last is None or failure.time >= last.time else last
    return Failures(last, sorted(crashes, key=lambda crash: crash.time)[-_CRASHES_KEPT:])


def _failure(
    pod: Pod, diagnosis: Diagnosis, gateways: Iterable[GatewayReport], now: datetime
) -> Failure:
    ended = pod.last_exit_at or now
    earliest = max(ended - _BEFORE_EXIT, pod.last_exit_started_at or pod.created)
    incidents = []
    for report in gateways:
        own = [
            incident
            for incident in report.incidents
            if incident.replica == pod.name
            and earliest <= now - timedelta(seconds=incident.seconds_ago) <= ended + _AFTER_EXIT
        ]
        incidents += sorted(own, key=lambda incident: incident.seconds_ago)[:1]
    # A gateway may notice one container's death after the next has started.
    has_served = diagnosis.phase not in _BEFORE_SERVING
    return Failure(
        **dict(diagnosis),
        time=ended,
        pod=pod.name,
        node=pod.node_name,
        exit_code=(pod.last_exit or {}).get("exitCode"),
        traffic=_summed(incidents) if incidents and has_served else None,
        gpu_used_bytes=diagnosis.memory_by_stage.at_failure_bytes,
    )


def _summed(incidents: Sequence[Incident]) -> Traffic:
    largest = [request for incident in incidents for request in incident.largest]
    newest = [request for incident in incidents for request in incident.newest]
    largest.sort(key=lambda request: -request.prompt_tokens - request.output_tokens)
    newest.sort(key=lambda request: request.age_seconds)
    readings = [each.kv_occupancy for each in incidents if each.kv_occupancy is not None]
    return Traffic(
        active_requests=sum(incident.active_requests for incident in incidents),
        active_tokens=sum(incident.active_tokens for incident in incidents),
        queued_requests=sum(incident.queued_requests for incident in incidents),
        queued_tokens=sum(incident.queued_tokens for incident in incidents),
        kv_occupancy=max(readings, default=None),
        largest=largest[:_REQUESTS_SHOWN],
        newest=newest[:_REQUESTS_SHOWN],
    )
