"""Whether the claims can serve all replicas."""

from ullage.api.spec import LLMDeploymentSpec
from ullage.controller.findings import STORAGE_READY, Finding
from ullage.controller.observation import Observation

CLAIM_NOT_FOUND = "ClaimNotFound"

_MANY_NODES = {"ReadOnlyMany", "ReadWriteMany"}


def claim_names(spec: LLMDeploymentSpec) -> list[str]:
    volumes = [volume.persistent_volume_claim for volume in spec.pod_template.volumes or []]
    return sorted({c.claim_name for c in (spec.model.pvc, spec.model.cache, *volumes) if c})


def exclusive_claims(seen: Observation) -> dict[str, str]:
    """The access mode of each claim that only one node, or one pod, can mount."""
    modes = {name: claim["spec"]["accessModes"] for name, claim in seen.claims.items() if claim}
    return {name: listed[0] for name, listed in modes.items() if not _MANY_NODES & set(listed)}


def storage_finding(seen: Observation) -> Finding | None:
    if not seen.claims:
        return None
    for name, claim in seen.claims.items():
        if claim is None:
            message = (
                f"PersistentVolumeClaim {name} does not exist. Create it, or correct the name."
            )
            return Finding.problem(STORAGE_READY, CLAIM_NOT_FOUND, message)
    spec = seen.resource.spec
    most_replicas = spec.autoscaling.max_replicas if spec.autoscaling else spec.replicas
    if most_replicas > 1 and (exclusive := exclusive_claims(seen)):
        name, mode = min(exclusive.items())
        limit = "one pod" if mode == "ReadWriteOncePod" else "pods on one node"
        message = (
            f"Claim {name} is {mode}, so only {limit} can mount it, but up to {most_replicas} "
            "replicas may run. Use a ReadWriteMany or ReadOnlyMany claim, or one replica."
        )
        return Finding.problem(STORAGE_READY, mode, message)
    return Finding(STORAGE_READY, "True", "Mountable", "Every replica can mount the claims.")
