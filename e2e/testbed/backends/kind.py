"""A kind cluster, for machines that have Docker but cannot run the local node."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed.backends.base import Cluster
from testbed.backends.docker import build_image
from testbed.cache import cache_dir
from testbed.processes import run
from testbed.tools import tool

CONFIG = Path(__file__).resolve().parents[2] / "kind.yaml"
KEPT_NAME = "ullage-kept"


class KindCluster(Cluster):
    kind = "kind"

    def __init__(self, name: str, disposable: bool) -> None:
        super().__init__(kubeconfig_of(name), disposable)
        self._name = name

    def provide_image(self, name: str, context: Path) -> str:
        reference = build_image("docker", f"localhost/{name}", context)
        _kind("load", "docker-image", reference, f"--name={self._name}")
        return reference

    def ready_image(self, reference: str) -> str:
        if not (found := run(["docker", "images", "--quiet", reference]).split()):
            return reference  # the node pulls it
        # Renamed, since the kubelet would pull `:latest` even though the node has it.
        loaded = f"localhost/ready:{found[0]}"
        run(["docker", "tag", reference, loaded])
        _kind("load", "docker-image", loaded, f"--name={self._name}")
        return loaded

    def _path_on_node(self, host_path: Path) -> Path:
        # A copy, since a running container takes no new mount.
        copy = Path(f"/var/shared-{secrets.token_hex(4)}")
        run(["docker", "cp", host_path, f"{self._name}-control-plane:{copy}"])
        return copy


def obstacle() -> str | None:
    """Why kind cannot run on this machine, if it cannot."""
    if not shutil.which("docker"):
        return "it needs Docker, which is not installed"
    try:
        subprocess.run(["docker", "info"], capture_output=True, timeout=20, check=True)
    except subprocess.SubprocessError:
        return "it needs a Docker engine, and `docker info` reaches none"
    return None


def kubeconfig_of(name: str) -> Path:
    return cache_dir() / "kind" / name / "kubeconfig"


@contextmanager
def running_kind(keep: bool) -> Iterator[KindCluster]:
    name = KEPT_NAME if keep else f"ullage-{secrets.token_hex(3)}"
    delete(name)
    kubeconfig_of(name).parent.mkdir(parents=True)
    stays = False
    try:
        _kind_cluster("create", name, f"--config={CONFIG}", "--wait=5m")
        stays = keep
        yield KindCluster(name, disposable=True)
    finally:
        if not stays:
            delete(name)


def delete(name: str) -> bool:
    """Delete a cluster that was made here, and say whether there was one."""
    folder = kubeconfig_of(name).parent
    if not folder.exists():
        return False
    _kind_cluster("delete", name)
    shutil.rmtree(folder)
    return True


def _kind_cluster(verb: str, name: str, *flags: str) -> None:
    own = [f"--name={name}", f"--kubeconfig={kubeconfig_of(name)}"]  # never the user's kubeconfig
    _kind(verb, "cluster", *own, *flags)


def _kind(*args: str) -> None:
    # Images are built and folders copied with Docker, whichever provider the user's shell prefers.
    run([tool("kind"), *args], env={**os.environ, "KIND_EXPERIMENTAL_PROVIDER": "docker"})
