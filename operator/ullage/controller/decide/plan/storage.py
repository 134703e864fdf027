"""Whether the claims can serve all replicas."""

from collections.abc import Mapping

from ullage.api.base import Json
from ullage.api.conditions import ConditionType, Reason
from ullage.api.spec import LLMDeploymentSpec
from ullage.controller.decide.conditions import Condition

_TYPE = ConditionType.STORAGE_READY
_MANY_NODES = {"ReadOnlyMany", "ReadWriteMany"}


def claim_names(spec: LLMDeploymentSpec) -> list[str]:
    volumes = [volume.persistent_volume_claim for volume in spec.pod_template.volumes or []]
    return sorted({c.claim_name for c in (spec.model.pvc, spec.model.cache, *volumes) if c})


def exclusive_claims(claims: Mapping[str, Json | None]) -> dict[str, str]:
    """The access mode of each claim that only one node, or one pod, can mount."""
    modes = {name: claim["spec"]["accessModes"] for name, claim in claims.items() if claim}
    return {name: listed[0] for name, listed in modes.items() if not _MANY_NODES & set(listed)}


def storage_ready(spec: LLMDeploymentSpec, claims: Mapping[str, Json | None]) -> Condition | None:
    if not claims:
        return None
    for name, claim in claims.items():
        if claim is None:
            message = (
                f"PersistentVolumeClaim {name} does not exist. Create it, or correct the name."
            )
            return Condition.problem(_TYPE, Reason.CLAIM_NOT_FOUND, message)
    most_replicas = spec.autoscaling.max_replicas if spec.autoscaling else spec.replicas
    if most_replicas > 1 and (exclusive := exclusive_claims(claims)):
        name, mode = min(exclusive.items())
        reason = Reason(mode)
        limit = "one pod" if reason is Reason.READ_WRITE_ONCE_POD else "pods on one node"
        message = (
            f"Claim {name} is {mode}, so only {limit} can mount it, but up to {most_replicas} "
            "replicas may run. Use a ReadWriteMany or ReadOnlyMany claim, or one replica."
        )
        return Condition.problem(_TYPE, reason, message)
    return Condition.true(_TYPE, Reason.MOUNTABLE, "Every replica can mount the claims.")
