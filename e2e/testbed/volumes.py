"""Claims that are backed by a folder on the node."""

import stat
from pathlib import Path

from testbed.client import Client
from testbed.errors import TestbedError
from testbed.waiting import wait_until


def check_open_to_pods(folder: Path, read_only: bool) -> None:
    """Pods are not the folder's owner. The folders above it do not matter, since root mounts it."""
    if not folder.is_dir():
        raise TestbedError(f"Cannot share {folder}: it is not a folder.")
    needed, letters = (stat.S_IROTH | stat.S_IXOTH, "rX") if read_only else (stat.S_IRWXO, "rwX")
    if folder.stat().st_mode & needed != needed:
        raise TestbedError(
            f"Pods run as other users and cannot use {folder}. Run: chmod -R o+{letters} {folder}"
        )


def bind_claim(client: Client, namespace: str, name: str, folder: Path, read_only: bool) -> None:
    access = {
        "accessModes": ["ReadOnlyMany" if read_only else "ReadWriteMany"],
        "storageClassName": "",
    }
    size = {"storage": "100Gi"}  # nominal: nothing enforces it
    client.apply(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {**access, "resources": {"requests": size}},
        }
    )
    # Named after this very claim, so that a later one of the same name gets a volume of its own.
    uid = client.get("pvc", name, namespace)["metadata"]["uid"]
    client.apply(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": f"shared-{uid}"},
            "spec": {
                **access,
                "capacity": size,
                "hostPath": {"path": str(folder), "type": "Directory"},
                "claimRef": {"namespace": namespace, "name": name, "uid": uid},
            },
        }
    )
    wait_until(
        f"the claim {name} to bind",
        lambda: client.get("pvc", name, namespace)["status"]["phase"] == "Bound",
    )
