"""How a pod reaches the model hub: mirror, proxy, certificate authority and token."""

from dataclasses import dataclass

from ullage.api.base import Json
from ullage.api.resource import GROUP
from ullage.api.spec import ModelSpec
from ullage.manifests.pod import PodPart, plain_env

_CA_ANNOTATION = f"{GROUP}/ca-bundle"
_CA_FOLDER = "/etc/ullage"
_CA_FILE = "ca.pem"
# vLLM's own processes and the drain hook talk over loopback.
_NEVER_PROXIED = "localhost,127.0.0.1"


@dataclass(frozen=True)
class HubSettings:
    """The chart's `hub` values."""

    endpoint: str = ""
    proxy: str = ""
    no_proxy: str = ""
    ca_bundle: str = ""


def hub_access(model: ModelSpec, hub: HubSettings) -> PodPart:
    if model.id is None:
        return PodPart(env=plain_env({"HF_HUB_OFFLINE": "1"}))
    variables = {}
    if hub.endpoint:
        variables["HF_ENDPOINT"] = hub.endpoint
    if hub.proxy:
        no_proxy = ",".join(filter(None, (_NEVER_PROXIED, hub.no_proxy)))
        variables |= {"HTTPS_PROXY": hub.proxy, "HTTP_PROXY": hub.proxy, "NO_PROXY": no_proxy}
    return PodPart(env=plain_env(variables) + _token_env(model)) + _ca_bundle(hub.ca_bundle)


def _token_env(model: ModelSpec) -> list[Json]:
    if model.token_secret_ref is None:
        return []
    return [{"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": model.token_secret_ref.to_json()}}]


def _ca_bundle(pem: str) -> PodPart:
    """The bundle travels in an annotation, so no ConfigMap has to be copied between namespaces."""
    if not pem:
        return PodPart()
    path = f"{_CA_FOLDER}/{_CA_FILE}"
    item = {
        "path": _CA_FILE,
        "fieldRef": {"fieldPath": f"metadata.annotations['{_CA_ANNOTATION}']"},
    }
    return PodPart(
        env=plain_env({"SSL_CERT_FILE": path, "REQUESTS_CA_BUNDLE": path}),
        volumes=[{"name": "ullage-ca", "downwardAPI": {"items": [item]}}],
        mounts=[{"name": "ullage-ca", "mountPath": _CA_FOLDER, "readOnly": True}],
        annotations={_CA_ANNOTATION: pem},
    )
