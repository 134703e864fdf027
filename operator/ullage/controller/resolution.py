"""Where a model's facts come from: a ConfigMap, the facts Job, or the catalog."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from ullage.api.base import Json
from ullage.api.digest import digest
from ullage.api.facts import ModelFacts
from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal
from ullage.api.spec import ConfigRef, LLMDeploymentSpec
from ullage.api.status import ResolvedModel
from ullage.controller.findings import MODEL_RESOLVED, Finding
from ullage.controller.job_outcome import CANNOT_START, FAILED, JobOutcome, job_outcome
from ullage.controller.memory import Memory
from ullage.controller.observation import Observation
from ullage.manifests.facts_job import facts_job
from ullage.manifests.installation import Installation
from ullage.models.catalog import catalog_facts, similar_ids
from ullage.models.config import facts_from_config

# The hub gave no verdict on the model, so the catalog may stand in for it.
_NO_VERDICT = ("HubUnreachable", "HubRateLimited", CANNOT_START, FAILED)
_FIRST_RETRY = timedelta(seconds=10)
_LONGEST_RETRY = timedelta(minutes=5)
_SOURCES = {
    "hub": ("FromHub", "the hub"),
    "claim": ("FromClaim", "the files on the claim"),
    "configMap": ("FromConfigMap", "the ConfigMap"),
    "catalog": ("FromCatalog", "the catalog that ships with Ullage"),
}


@dataclass(frozen=True)
class Resolution:
    finding: Finding
    model: ResolvedModel | None = None
    """Provisional unless the finding is true: good for showing a plan, not for running it."""
    job: Json | None = None
    """The facts Job that should exist. Any other is deleted."""


def resolved(facts: ModelFacts, inputs: str | None, note: str | None = None) -> ResolvedModel:
    return ResolvedModel(**dict(facts), inputs=inputs, note=note)


def resolve_model(
    seen: Observation, memory: Memory, pools: Sequence[GpuPool], installation: Installation
) -> Resolution:
    spec = seen.resource.spec
    reference = spec.model.config_map_ref
    try:
        config = _stated_config(reference, seen.config_map) if reference else b""
        inputs = digest(
            spec.model.id, spec.model.revision, spec.model.pvc, config.hex(), memory.replan
        )
        model = next((known for known in memory.models if known.inputs == inputs), None)
        if model is None and reference:
            model = resolved(facts_from_config(config, "configMap"), inputs)
    except Refusal as refusal:
        return Resolution(Finding.refused(MODEL_RESOLVED, refusal))
    if model is None:
        return _ask_job(seen, inputs, pools, installation)
    return _accept(spec, model, installation)


def _stated_config(reference: ConfigRef, config_map: Json | None) -> bytes:
    name, key = reference.name, reference.key
    if config_map and key in config_map.get("data", {}):
        return str(config_map["data"][key]).encode()
    if config_map and key in config_map.get("binaryData", {}):
        return base64.b64decode(config_map["binaryData"][key])
    cause = f"has no key {key}" if config_map else "does not exist"
    raise Refusal(
        "ConfigMapMissing",
        f"ConfigMap {name} {cause}. Create it with `kubectl create configmap {name} "
        f"--from-file={key}`, or correct spec.model.configMapRef.",
    )


def _ask_job(
    seen: Observation, inputs: str, pools: Sequence[GpuPool], installation: Installation
) -> Resolution:
    spec = seen.resource.spec
    if spec.model.pvc and not (pools and seen.claims.get(spec.model.pvc.claim_name)):
        message = "The model is read once its claim exists and a GPU node can mount it."
        return Resolution(Finding(MODEL_RESOLVED, "Unknown", "Waiting", message))

    job = facts_job(seen.resource, inputs, pools, installation)
    live = next((j for j in seen.jobs if j["metadata"]["name"] == job["metadata"]["name"]), None)
    outcome = job_outcome(live, seen.pods, seen.now) if live else JobOutcome()
    listed = catalog_facts(spec.model.id) if spec.model.id else None
    # The Job stays until status holds its result, so that a failed write loses nothing.
    if outcome.facts:
        return replace(_accept(spec, resolved(outcome.facts, inputs), installation), job=job)
    if listed and outcome.problem and outcome.problem.reason in _NO_VERDICT:
        model = resolved(listed, inputs, note=outcome.problem.message)
        return replace(_accept(spec, model, installation), job=job)
    return Resolution(
        _unresolved(seen, job["metadata"]["name"], outcome.problem),
        resolved(listed, inputs=None) if listed else None,
        None if _is_time_to_retry(seen, outcome) else job,
    )


def _unresolved(seen: Observation, job_name: str, problem: Refusal | None) -> Finding:
    model_id = seen.resource.spec.model.id
    if problem:
        similar = similar_ids(model_id) if model_id and problem.reason == "ModelNotFound" else []
        hint = f" Did you mean {similar[0]}?" if similar else ""
        return Finding.problem(MODEL_RESOLVED, problem.reason, problem.message + hint)
    old = seen.status.condition(MODEL_RESOLVED)
    if old and (old.status, old.observed_generation) == (
        "False",
        seen.resource.metadata.generation,
    ):
        # The last answer stands while a retry runs.
        return Finding.problem(MODEL_RESOLVED, old.reason, old.message)
    return Finding(MODEL_RESOLVED, "Unknown", "ReadingModel", f"Job {job_name} reads the model.")


def _is_time_to_retry(seen: Observation, outcome: JobOutcome) -> bool:
    """Each wait is as long as the failure has lasted, which doubles it without a counter."""
    old = seen.status.condition(MODEL_RESOLVED)
    if outcome.ended is None or old is None or old.status != "False":
        return False
    wait = min(max(outcome.ended - old.last_transition_time, _FIRST_RETRY), _LONGEST_RETRY)
    return seen.now - outcome.ended >= wait


def _accept(
    spec: LLMDeploymentSpec, model: ResolvedModel, installation: Installation
) -> Resolution:
    if model.gated and not _may_get_gated_weights(spec, installation):
        message = (
            f"{spec.model.id} is gated. Accept its licence on the hub, put a token in a Secret "
            "and name that in spec.model.tokenSecretRef."
        )
        return Resolution(Finding.problem(MODEL_RESOLVED, "TokenMissing", message), model)
    reason, place = _SOURCES[model.source]
    message = f"The facts come from {place}"
    message += f", at revision {model.revision}." if model.revision else "."
    if model.note:
        message += f" No revision is pinned, since the hub was not read: {model.note}"
    return Resolution(Finding(MODEL_RESOLVED, "True", reason, message), model)


def _may_get_gated_weights(spec: LLMDeploymentSpec, installation: Installation) -> bool:
    own_hub_settings = any(variable.name.startswith("HF_") for variable in spec.engine.env or [])
    model = spec.model
    return bool(
        model.token_secret_ref or model.cache or installation.hub.endpoint or own_hub_settings
    )
