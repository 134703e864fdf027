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
from ullage.manifests.facts_job import facts_job, users_hub_env
from ullage.manifests.installation import Installation
from ullage.models.catalog import catalog_facts, similar_ids
from ullage.models.config import facts_from_config

_JOB_FAULTS = (CANNOT_START, FAILED)
# Nothing was learnt of the model, so earlier facts or the catalog may stand in.
_NO_VERDICT = ("HubUnreachable", *_JOB_FAULTS)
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


def resolve_model(
    seen: Observation, memory: Memory, pools: Sequence[GpuPool], installation: Installation
) -> Resolution:
    spec = seen.resource.spec
    model, reference = spec.model, spec.model.config_map_ref
    inputs = digest(model.id, model.revision, model.pvc, reference)
    remembered = [known for known in memory.models if known.inputs == inputs]
    if reference:
        return _from_config_map(seen, reference, remembered, inputs, memory.replan)
    access = digest(model.token_secret_ref, users_hub_env(seen.resource))
    for known in remembered:
        if (known.access, known.replan or "") == (access, memory.replan):
            return _accept(spec, known, installation)
    if model.pvc and not (pools and seen.claims.get(model.pvc.claim_name)):
        message = "The model is read once its claim exists and a GPU node can mount it."
        return Resolution(Finding(MODEL_RESOLVED, "Unknown", "Waiting", message))

    # A new token is tried on the pinned commit before any pod depends on it.
    earlier = remembered[0] if remembered else None
    pinned = earlier.revision if earlier and (earlier.replan or "") == memory.replan else None
    job = facts_job(seen.resource, pinned or model.revision, memory.replan, pools, installation)
    live = next((j for j in seen.jobs if j["metadata"]["name"] == job["metadata"]["name"]), None)
    outcome = job_outcome(live, seen.pods, seen.now) if live else JobOutcome()
    problem = _standing_problem(seen, outcome.problem)
    stand_in = earlier or (catalog_facts(model.id) if model.id else None)
    facts = outcome.facts or (stand_in if problem and problem.reason in _NO_VERDICT else None)
    if facts:
        note = None if outcome.facts or not problem else problem.message
        read = _resolved(facts, inputs=inputs, access=access, replan=memory.replan, note=note)
        # The Job stays until status holds its result, so that a failed write loses nothing.
        return replace(_accept(spec, read, installation), job=job)
    return Resolution(
        _unresolved(seen, job["metadata"]["name"], problem),
        _resolved(stand_in) if stand_in else None,
        None if _is_time_to_retry(seen, outcome) else job,
    )


def _resolved(facts: ModelFacts, **marks: str | None) -> ResolvedModel:
    return ResolvedModel.model_validate(dict(facts) | {k: v or None for k, v in marks.items()})


def _from_config_map(
    seen: Observation,
    reference: ConfigRef,
    remembered: list[ResolvedModel],
    inputs: str,
    replan: str,
) -> Resolution:
    try:
        text = _stated_config(reference, seen.config_map)
    except Refusal as refusal:
        if not remembered:
            return Resolution(Finding.refused(MODEL_RESOLVED, refusal))
        message = f"The facts that were read earlier are kept. {refusal.message}"
        finding = Finding(MODEL_RESOLVED, "True", refusal.reason, message, warning=True)
        return Resolution(finding, remembered[0])
    config = digest(text.hex())
    model = next((m for m in remembered if (m.config, m.replan or "") == (config, replan)), None)
    try:
        model = model or _resolved(
            facts_from_config(text, "configMap"), inputs=inputs, config=config, replan=replan
        )
    except Refusal as refusal:
        return Resolution(Finding.refused(MODEL_RESOLVED, refusal))
    return Resolution(_source_finding(model), model)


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


def _standing_problem(seen: Observation, problem: Refusal | None) -> Refusal | None:
    """The last answer stands while a retry runs, and a verdict outlasts a Job that times out."""
    old = seen.status.condition(MODEL_RESOLVED)
    generation = seen.resource.metadata.generation
    if old is None or (old.status, old.observed_generation) != ("False", generation):
        return problem
    if problem is None or (problem.reason in _JOB_FAULTS and old.reason not in _NO_VERDICT):
        return Refusal(old.reason, old.message)
    return problem


def _unresolved(seen: Observation, job_name: str, problem: Refusal | None) -> Finding:
    if problem is None:
        return Finding(
            MODEL_RESOLVED, "Unknown", "ReadingModel", f"Job {job_name} reads the model."
        )
    model_id = seen.resource.spec.model.id
    similar = similar_ids(model_id) if model_id and problem.reason == "ModelNotFound" else []
    hint = f" Did you mean {similar[0]}?" if similar else ""
    return Finding.problem(
        MODEL_RESOLVED, problem.reason, problem.message.removesuffix(hint) + hint
    )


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
    return Resolution(_source_finding(model), model)


def _source_finding(model: ResolvedModel) -> Finding:
    reason, place = _SOURCES[model.source]
    message = f"The facts come from {place}"
    message += f", at revision {model.revision}." if model.revision else "."
    if model.note:
        unpinned = "" if model.revision else ", so no revision is checked or pinned"
        message += f" The model could not be read{unpinned}: {model.note}"
    return Finding(MODEL_RESOLVED, "True", reason, message, warning=bool(model.note))


def _may_get_gated_weights(spec: LLMDeploymentSpec, installation: Installation) -> bool:
    own_hub_settings = any(variable.name.startswith("HF_") for variable in spec.engine.env or [])
    model = spec.model
    return bool(
        model.token_secret_ref or model.cache or installation.hub.endpoint or own_hub_settings
    )
