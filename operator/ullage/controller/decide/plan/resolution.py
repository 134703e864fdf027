"""Where a model's facts come from: a ConfigMap, the facts Job, or the catalog."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from ullage.api.base import Json
from ullage.api.conditions import ConditionType, Reason
from ullage.api.digest import digest
from ullage.api.facts import ModelFacts
from ullage.api.pool import GpuPool
from ullage.api.refusal import Refusal
from ullage.api.resource import LLMDeployment
from ullage.api.spec import ConfigRef, LLMDeploymentSpec, ModelSpec
from ullage.api.status import LLMDeploymentStatus, ResolvedModel, StoredCondition
from ullage.controller.decide.conditions import Condition
from ullage.controller.decide.observed import Children
from ullage.controller.decide.plan.job_outcome import JobOutcome, job_outcome
from ullage.controller.decide.plan.last_applied import LastApplied
from ullage.manifests.facts_job import facts_job, users_hub_env
from ullage.manifests.installation import Installation
from ullage.models.catalog import catalog_facts, similar_ids
from ullage.models.config import facts_from_config

_TYPE = ConditionType.MODEL_RESOLVED
_JOB_FAULTS = (Reason.FACTS_JOB_CANNOT_START, Reason.FACTS_JOB_FAILED)
# Nothing was learnt of the model, so earlier facts or the catalog may stand in.
_NO_VERDICT = (Reason.HUB_UNREACHABLE, *_JOB_FAULTS)
_FIRST_RETRY = timedelta(seconds=10)
_LONGEST_RETRY = timedelta(minutes=5)
_SOURCES = {
    "hub": (Reason.FROM_HUB, "the hub"),
    "claim": (Reason.FROM_CLAIM, "the files on the claim"),
    "configMap": (Reason.FROM_CONFIG_MAP, "the ConfigMap"),
    "catalog": (Reason.FROM_CATALOG, "the catalog that ships with Ullage"),
}


@dataclass(frozen=True)
class Resolution:
    """The model's facts, or what is being done to get them."""

    condition: Condition
    model: ResolvedModel | None = None
    """Provisional unless the condition is true: good for showing a plan, not for running it."""
    job: Json | None = None
    """The facts Job that should exist. Any other is deleted."""


def resolve_from_config_map(
    model: ModelSpec, config_map: Json | None, last: LastApplied
) -> Resolution | None:
    """None unless the spec names a ConfigMap."""
    if model.config_map_ref is None:
        return None
    inputs = _inputs(model)
    remembered = [known for known in last.models if known.inputs == inputs]
    try:
        text = _stated_config(model.config_map_ref, config_map)
    except Refusal as refusal:
        if not remembered:
            return Resolution(Condition.refused(_TYPE, refusal))
        message = f"The facts that were read earlier are kept. {refusal.message}"
        return Resolution(Condition.true(_TYPE, Reason.CONFIG_MAP_MISSING, message), remembered[0])
    config = digest(text.hex())
    same = (m for m in remembered if (m.config, m.replan or "") == (config, last.replan))
    try:
        read = next(same, None) or _resolved(
            facts_from_config(text, "configMap"), inputs=inputs, config=config, replan=last.replan
        )
    except Refusal as refusal:
        return Resolution(Condition.refused(_TYPE, refusal))
    return Resolution(_source_condition(read), read)


def resolve_by_job(
    resource: LLMDeployment,
    status: LLMDeploymentStatus,
    children: Children,
    claims: Mapping[str, Json | None],
    last: LastApplied,
    pools: Sequence[GpuPool],
    installation: Installation,
    now: datetime,
) -> Resolution:
    spec, model, before = resource.spec, resource.spec.model, status.condition(_TYPE)
    inputs = _inputs(model)
    remembered = [known for known in last.models if known.inputs == inputs]
    access = digest(model.token_secret_ref, users_hub_env(resource))
    for known in remembered:
        if (known.access, known.replan or "") == (access, last.replan):
            return _accept(spec, known, installation)
    if model.pvc and not (pools and claims.get(model.pvc.claim_name)):
        message = "The model is read once its claim exists and a GPU node can mount it."
        return Resolution(Condition.unknown(_TYPE, Reason.WAITING, message))

    # A new token is tried on the pinned commit before any pod depends on it.
    earlier = remembered[0] if remembered else None
    pinned = earlier.revision if earlier and (earlier.replan or "") == last.replan else None
    job = facts_job(resource, pinned or model.revision, last.replan, pools, installation)
    live = next(
        (j for j in children.jobs if j["metadata"]["name"] == job["metadata"]["name"]), None
    )
    outcome = job_outcome(live, children.pods, now) if live else JobOutcome()
    problem = _standing_problem(outcome.problem, before, resource.metadata.generation)
    stand_in = earlier or (catalog_facts(model.id) if model.id else None)
    facts = outcome.facts or (stand_in if problem and problem.reason in _NO_VERDICT else None)
    if facts:
        note = None if outcome.facts or not problem else problem.message
        read = _resolved(facts, inputs=inputs, access=access, replan=last.replan, note=note)
        # The Job stays until status holds its result, so that a failed write loses nothing.
        return replace(_accept(spec, read, installation), job=job)
    return Resolution(
        _unresolved(model.id, job["metadata"]["name"], problem),
        _resolved(stand_in) if stand_in else None,
        None if _is_time_to_retry(outcome, before, now) else job,
    )


def _resolved(facts: ModelFacts, **marks: str | None) -> ResolvedModel:
    return ResolvedModel.model_validate(dict(facts) | {k: v or None for k, v in marks.items()})


def _inputs(model: ModelSpec) -> str:
    return digest(model.id, model.revision, model.pvc, model.config_map_ref)


def _stated_config(reference: ConfigRef, config_map: Json | None) -> bytes:
    name, key = reference.name, reference.key
    if config_map and key in config_map.get("data", {}):
        return str(config_map["data"][key]).encode()
    if config_map and key in config_map.get("binaryData", {}):
        return base64.b64decode(config_map["binaryData"][key])
    cause = f"has no key {key}" if config_map else "does not exist"
    raise Refusal(
        Reason.CONFIG_MAP_MISSING,
        f"ConfigMap {name} {cause}. Create it with `kubectl create configmap {name} "
        f"--from-file={key}`, or correct spec.model.configMapRef.",
    )


def _standing_problem(
    problem: Refusal | None, old: StoredCondition | None, generation: int
) -> Refusal | None:
    """The last answer stands while a retry runs, and a verdict outlasts a Job that times out."""
    if old is None or (old.status, old.observed_generation) != ("False", generation):
        return problem
    if problem is None or (problem.reason in _JOB_FAULTS and old.reason not in _NO_VERDICT):
        return Refusal(old.reason, old.message)
    return problem


def _unresolved(model_id: str | None, job_name: str, problem: Refusal | None) -> Condition:
    if problem is None:
        return Condition.unknown(_TYPE, Reason.READING_MODEL, f"Job {job_name} reads the model.")
    similar = similar_ids(model_id) if model_id and problem.reason == Reason.MODEL_NOT_FOUND else []
    hint = f" Did you mean {similar[0]}?" if similar else ""
    message = problem.message.removesuffix(hint) + hint
    return Condition.refused(_TYPE, Refusal(problem.reason, message))


def _is_time_to_retry(outcome: JobOutcome, old: StoredCondition | None, now: datetime) -> bool:
    """Each wait is as long as the failure has lasted, which doubles it without a counter."""
    if outcome.ended is None or old is None or old.status != "False":
        return False
    wait = min(max(outcome.ended - old.last_transition_time, _FIRST_RETRY), _LONGEST_RETRY)
    return now - outcome.ended >= wait


def _accept(
    spec: LLMDeploymentSpec, model: ResolvedModel, installation: Installation
) -> Resolution:
    if model.gated and not _may_get_gated_weights(spec, installation):
        message = (
            f"{spec.model.id} is gated. Accept its licence on the hub, put a token in a Secret "
            "and name that in spec.model.tokenSecretRef."
        )
        return Resolution(Condition.problem(_TYPE, Reason.TOKEN_MISSING, message), model)
    return Resolution(_source_condition(model), model)


def _source_condition(model: ResolvedModel) -> Condition:
    reason, place = _SOURCES[model.source]
    message = f"The facts come from {place}"
    message += f", at revision {model.revision}." if model.revision else "."
    if model.note:
        unpinned = "" if model.revision else ", so no revision is checked or pinned"
        message += f" The model could not be read{unpinned}: {model.note}"
    return replace(Condition.true(_TYPE, reason, message), warning=bool(model.note))


def _may_get_gated_weights(spec: LLMDeploymentSpec, installation: Installation) -> bool:
    own_hub_settings = any(variable.name.startswith("HF_") for variable in spec.engine.env or [])
    model = spec.model
    return bool(
        model.token_secret_ref or model.cache or installation.hub.endpoint or own_hub_settings
    )
