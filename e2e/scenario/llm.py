"""An LLMDeployment in a cluster, seen as its user sees it."""

from dataclasses import dataclass
from typing import Self

from testbed.client import Client, Manifest
from testbed.waiting import wait_until
from ullage.manifests.engine_pod import PORT
from ullage.vllm.metrics import parse_load


def llm_manifest(name: str, spec: Manifest, **metadata: object) -> Manifest:
    return {
        "apiVersion": "ullage.dev/v1alpha1",
        "kind": "LLMDeployment",
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


def merged(base: Manifest, changes: Manifest) -> Manifest:
    """`changes` as a JSON merge patch: None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(base.get(key, {}), value)
        else:
            result[key] = value
    return result


@dataclass(frozen=True)
class Llm:
    client: Client
    namespace: str
    name: str

    @classmethod
    def create(cls, client: Client, namespace: str, manifest: Manifest) -> Self:
        client.apply(merged(manifest, {"metadata": {"namespace": namespace}}))
        return cls(client, namespace, manifest["metadata"]["name"])

    def kubectl(self, *args: str) -> str:
        return self.client.kubectl("--namespace", self.namespace, *args)

    def get(self) -> Manifest:
        return self.client.get("llm", self.name, self.namespace)

    def status(self) -> Manifest:
        return dict(self.get().get("status", {}))

    def edit(self, **spec: object) -> None:
        self.client.patch("llm", self.name, {"spec": spec}, self.namespace)

    def children(self, kinds: str, component: str = "engine") -> list[Manifest]:
        labels = f"ullage.dev/deployment={self.name},app.kubernetes.io/component={component}"
        return self.client.get_all(kinds, self.namespace, labels)

    def pods(self, component: str = "engine") -> list[Manifest]:
        """Those that are not stopping."""
        found = self.children("pods", component)
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def pod_names(self) -> set[str]:
        return {pod["metadata"]["name"] for pod in self.pods()}

    def expose(self, pod: str) -> str:
        """The name of a new Service for this engine alone, past the gateway."""
        label = f"test/pod={pod}"
        self.kubectl("label", "pod", pod, label)
        ports = ("--port=80", "--target-port=http")
        self.kubectl("expose", "pod", pod, *ports, f"--selector={label}", f"--labels={label}")
        return pod

    def running_requests(self, pod: str) -> int:
        path = f"/api/v1/namespaces/{self.namespace}/pods/{pod}:{PORT}/proxy/metrics"
        return parse_load(self.kubectl("get", "--raw", path)).running_requests

    def deployment(self) -> Manifest:
        return wait_until("the engine Deployment", lambda: self.children("deployments"))[0]

    def events(self) -> list[Manifest]:
        """Not those of an earlier LLMDeployment of the same name."""
        subject = f"involvedObject.uid={self.get()['metadata']['uid']}"
        return self.client.get_all("events", self.namespace, fields=subject)

    def wait_for(self, type_: str, reason: str, timeout_seconds: float = 60) -> Manifest:
        """The condition, once it gives this reason for the current generation."""

        def probe() -> Manifest:
            live = self.get()
            conditions = {entry["type"]: entry for entry in live["status"]["conditions"]}
            condition: Manifest = conditions[type_]
            assert condition["observedGeneration"] == live["metadata"]["generation"], condition
            assert condition["reason"] == reason, condition
            return condition

        return wait_until(f"{self.name}: {type_} to say {reason}", probe, timeout_seconds)

    def wait_for_status(self, timeout_seconds: float = 60, **fields: object) -> Manifest:
        def probe() -> Manifest:
            status = self.status()
            found = {key: status.get(key) for key in fields}
            assert found == fields, found
            return status

        return wait_until(f"{self.name}: status {fields}", probe, timeout_seconds)
