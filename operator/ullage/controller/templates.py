"""Keeps a pod template until its inputs change, whatever a later release would render."""

import json
from dataclasses import asdict, dataclass

from ullage.api.base import Json
from ullage.api.digest import digest
from ullage.api.resource import LLMDeployment
from ullage.api.status import Commitment
from ullage.manifests.engine_pod import engine_pod
from ullage.manifests.hub_access import HubSettings
from ullage.manifests.names import RENDERED_ANNOTATION
from ullage.remedies.effects import with_remedies


@dataclass(frozen=True)
class Template:
    pod: Json
    record: str
    """What the Deployment keeps. It is not in status, since engine.env may hold a token."""
    outdated: bool = False


def choose_template(
    resource: LLMDeployment,
    commitment: Commitment,
    hub: HubSettings,
    deployment: Json | None,
    ipv6: bool = False,
) -> Template:
    spec, remedies = resource.spec, commitment.pinned.remedies or []
    inputs = digest(
        spec.model,
        spec.pod_template,
        spec.rollout.drain_timeout,
        commitment.pinned.plan_inputs,
        commitment.pinned.image,
        {name: value for name, value in asdict(hub).items() if value and spec.model.id},
        *((remedy.lever, remedy.value) for remedy in remedies),
    )
    mended = resource.model_copy(update={"spec": with_remedies(spec, remedies)})
    fresh = engine_pod(mended, commitment, hub, ipv6)
    pod = _kept(deployment, inputs) or fresh
    record = {"seal": digest(inputs, pod), "template": pod}
    return Template(pod, json.dumps(record, separators=(",", ":"), sort_keys=True), pod != fresh)


def _kept(deployment: Json | None, inputs: str) -> Json | None:
    """The seal breaks when the inputs change, and when the record is edited."""
    annotations = deployment["metadata"].get("annotations", {}) if deployment else {}
    try:
        record = json.loads(annotations[RENDERED_ANNOTATION])
        return (
            dict(record["template"])
            if record["seal"] == digest(inputs, record["template"])
            else None
        )
    except (KeyError, TypeError, ValueError):
        return None
