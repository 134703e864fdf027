"""What the informers keep of each kind. A change to anything else queues no reconcile."""

from ullage.api.base import Json
from ullage.kube.applier import claim_hand_edits
from ullage.kube.kinds import DEPLOYMENT, JOB

_BOOKKEEPING = ("managedFields", "resourceVersion")
_UNREAD_IN_CONTAINERS = (
    "env",
    "lifecycle",
    "livenessProbe",
    "readinessProbe",
    "securityContext",
    "startupProbe",
    "volumeMounts",
)


def transform_node(node: Json) -> Json:
    """Heartbeats change a node every few minutes, and must not queue every deployment."""
    metadata, status = node["metadata"], node.get("status", {})
    return {
        "metadata": {key: metadata[key] for key in ("name", "uid", "labels") if key in metadata},
        "spec": {"taints": node.get("spec", {}).get("taints", [])},
        "status": {key: status.get(key, {}) for key in ("allocatable", "capacity")},
    }


def transform_child(child: Json) -> Json:
    metadata = child["metadata"]
    if not claim_hand_edits(metadata.get("managedFields", [])):
        metadata = _without(metadata, _BOOKKEEPING)
    reads_status = child["kind"] in (DEPLOYMENT.name, JOB.name)
    return _without(child, () if reads_status else ("status",)) | {"metadata": metadata}


def transform_pod(pod: Json) -> Json:
    containers = [_without(each, _UNREAD_IN_CONTAINERS) for each in pod["spec"]["containers"]]
    claims = [each for each in pod["spec"].get("volumes", []) if "persistentVolumeClaim" in each]
    return pod | {
        "metadata": _without(pod["metadata"], _BOOKKEEPING),
        "spec": pod["spec"] | {"containers": containers, "volumes": claims},
    }


def _without(fields: Json, unwanted: tuple[str, ...]) -> Json:
    return {name: value for name, value in fields.items() if name not in unwanted}
