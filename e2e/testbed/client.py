"""kubectl and Helm, bound to one kubeconfig."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from testbed.cache import cache_dir
from testbed.processes import run
from testbed.tools import tool

Manifest = dict[str, Any]


class Client:
    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig

    @property
    def environment(self) -> dict[str, str]:
        """The environment for any program that should talk to this cluster."""
        return {
            **os.environ,
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.kubeconfig.parent / "kubectl-cache"),
            "KUBERC": "off",
            "HELM_CACHE_HOME": str(cache_dir() / "helm"),
        }

    def kubectl(self, *args: str | Path, stdin: str | None = None, check: bool = True) -> str:
        """What kubectl printed. With `check=False`, a failure returns its message."""
        return run([tool("kubectl"), *args], stdin=stdin, check=check, env=self.environment)

    def get(self, kind: str, name: str, namespace: str | None = None) -> Manifest:
        return self._object("get", kind, name, f"--namespace={namespace or ''}")

    def get_all(
        self, kinds: str, namespace: str | None = None, labels: str = "", fields: str = ""
    ) -> list[Manifest]:
        """Of kinds with commas between them, in all namespaces unless one is named."""
        place = f"--namespace={namespace}" if namespace else "--all-namespaces"
        selectors = (f"--selector={labels}", f"--field-selector={fields}")
        return list(self._object("get", kinds, place, *selectors)["items"])

    def patch(
        self, kind: str, name: str, changes: Manifest, namespace: str | None = None, part: str = ""
    ) -> Manifest:
        """A JSON merge patch of the object, or of a subresource such as `status`."""
        place = (f"--namespace={namespace or ''}", f"--subresource={part}")
        return self._object("patch", kind, name, *place, "--type=merge", "-p", json.dumps(changes))

    def apply(self, *manifests: Mapping[str, Any]) -> None:
        everything = {"apiVersion": "v1", "kind": "List", "items": manifests}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(everything))

    def helm(self, *args: str | Path) -> str:
        return run([tool("helm"), *args], env=self.environment)

    def _object(self, *args: str) -> Manifest:
        return dict(json.loads(self.kubectl(*args, "--output=json")))
