"""What the node runs. It has no network, so everything is fetched before it starts."""

from pathlib import Path

from testbed.node.debian import debian_root
from testbed.node.images import sandbox_image
from testbed.tools import conda_prefix, tool


def cni_programs() -> Path:
    return conda_prefix("cni-plugins=1.3.0") / "lib/cni"


def fetch_programs() -> None:
    for name in ("coredns", "etcd", "kubectl", "kubelet", "openssl", "runc"):
        tool(name)
    cni_programs()
    debian_root()
    sandbox_image()
