"""The gateway's Deployment and what goes with it."""

from ullage.api.base import Json
from ullage.api.gateway import NetworkPolicySpec
from ullage.api.resource import Metadata
from ullage.manifests.children import disruption_budget
from ullage.manifests.engine_pod import PORT as ENGINE_PORT
from ullage.manifests.installation import OPERATOR_LABELS, Installation
from ullage.manifests.names import (
    ENGINE,
    GATEWAY,
    child_metadata,
    engine_name,
    gateway_name,
    selector,
)

_RBAC_GROUP = "rbac.authorization.k8s.io"


def gateway_objects(owner: Metadata, replicas: int, template: Json) -> list[Json]:
    """In the order to create them. The gateway may read which engines are ready, and no more."""
    name = gateway_name(owner.name)

    def child(api_version: str, kind: str, **fields: object) -> Json:
        metadata = child_metadata(owner, name, GATEWAY)
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    watch_engines = {
        "apiGroups": ["discovery.k8s.io"],
        "resources": ["endpointslices"],
        "verbs": ["list", "watch"],
    }
    deployment = {
        "replicas": replicas,
        "selector": {"matchLabels": selector(owner.name, GATEWAY)},
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0},
        },
        "paused": False,
        "revisionHistoryLimit": 2,
        "template": template,
    }
    return [
        child("v1", "ServiceAccount"),
        child(f"{_RBAC_GROUP}/v1", "Role", rules=[watch_engines]),
        child(
            f"{_RBAC_GROUP}/v1",
            "RoleBinding",
            roleRef={"apiGroup": _RBAC_GROUP, "kind": "Role", "name": name},
            subjects=[{"kind": "ServiceAccount", "name": name}],
        ),
        child("apps/v1", "Deployment", spec=deployment),
        disruption_budget(owner, GATEWAY, max_unavailable=1),
    ]


def network_policy(
    owner: Metadata, settings: NetworkPolicySpec, installation: Installation
) -> Json:
    peers = [{"podSelector": {"matchLabels": selector(owner.name, GATEWAY)}}]
    if installation.namespace:
        peers.append(_pods_in(installation.namespace, OPERATOR_LABELS))
    if monitoring := settings.monitoring:
        peers.append(_pods_in(monitoring.namespace, monitoring.pod_labels))
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": child_metadata(owner, engine_name(owner.name), ENGINE),
        "spec": {
            "podSelector": {"matchLabels": selector(owner.name, ENGINE)},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": peers, "ports": [{"port": ENGINE_PORT, "protocol": "TCP"}]}],
        },
    }


def _pods_in(namespace: str, labels: dict[str, str] | None) -> Json:
    peer = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    return peer | ({"podSelector": {"matchLabels": labels}} if labels else {})
