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

    def get(self, *args: str) -> Manifest:
        """`kubectl get` as JSON; empty where `--ignore-not-found` found nothing."""
        found: Manifest = json.loads(self.kubectl("get", *args, "--output=json") or "{}")
        return found

    def apply(self, *manifests: Mapping[str, Any]) -> None:
        everything = {"apiVersion": "v1", "kind": "List", "items": manifests}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(everything))

    def helm(self, *args: str | Path) -> str:
        return run([tool("helm"), *args], env=self.environment)
