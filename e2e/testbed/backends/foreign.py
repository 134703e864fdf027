"""Somebody's own cluster, named by the KUBECONFIG variable."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed.backends.base import Cluster
from testbed.backends.docker import build_image
from testbed.errors import TestbedError
from testbed.processes import run
from testbed.tools import tool


class ForeignCluster(Cluster):
    kind = "foreign"

    def provide_image(self, name: str, context: Path) -> str:
        if not (registry := os.environ.get("ULLAGE_E2E_REGISTRY")):
            raise TestbedError(
                f"The cluster in KUBECONFIG must pull the image {name} from somewhere. Set "
                "ULLAGE_E2E_REGISTRY to a registry that you can push to and it can pull from, "
                "such as registry.example.com/team, or unset KUBECONFIG to use a throwaway cluster."
            )
        if not (program := shutil.which("docker") or shutil.which("podman")):
            raise TestbedError(f"Building the image {name} needs docker or podman. Install one.")
        reference = build_image(program, f"{registry.rstrip('/')}/{name}", context)
        run([program, "push", reference])
        return reference

    def _path_on_node(self, host_path: Path) -> Path:
        raise TestbedError(
            f"The cluster in KUBECONFIG cannot see {host_path}. "
            "Unset KUBECONFIG to use a throwaway cluster, which can."
        )


@contextmanager
def foreign_cluster(kubeconfig_variable: str) -> Iterator[ForeignCluster]:
    """Works on a copy of the current context, so nothing writes to the original or follows it."""
    with tempfile.TemporaryDirectory(prefix="ullage-cluster-") as folder:
        cluster = ForeignCluster(Path(folder, "kubeconfig"), disposable=False)
        view = ["config", "view", "--raw", "--flatten", "--minify"]
        try:
            env = {**cluster.environment, "KUBECONFIG": kubeconfig_variable}
            cluster.kubeconfig.write_text(run([tool("kubectl"), *view], env=env))
            cluster.kubectl("get", "--raw=/version", "--request-timeout=20s")
        except TestbedError as error:
            raise TestbedError(
                f"KUBECONFIG={kubeconfig_variable} leads to no cluster. "
                f"Correct it, or unset it to use a throwaway cluster.\n{error}"
            ) from None
        yield cluster
