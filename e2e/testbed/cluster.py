"""A whole cluster for end-to-end tests and the demo, of whichever kind this machine allows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed.backends import kind
from testbed.backends.base import Cluster, ClusterKind, Progress
from testbed.backends.choice import choose_cluster
from testbed.backends.foreign import foreign_cluster
from testbed.backends.local import LocalCluster
from testbed.errors import TestbedError
from testbed.node import lifecycle

__all__ = ["Cluster", "TestbedError", "cluster_kind", "open_cluster", "stop_kept_cluster"]


def cluster_kind(use_kubeconfig: bool) -> ClusterKind:
    """What `open_cluster` would use. Nothing is started."""
    return choose_cluster(os.environ, use_kubeconfig, _obstacle)


@contextmanager
def open_cluster(
    keep: bool = False, use_kubeconfig: bool = True, progress: Progress = print
) -> Iterator[Cluster]:
    """The cluster that KUBECONFIG names, else a new local node, else a new kind cluster.

    A new cluster ends with the block. With `keep` it replaces the one kept before, and runs until
    `stop_kept_cluster`.
    """
    chosen = cluster_kind(use_kubeconfig)
    if chosen == "foreign":
        progress(f"Using the cluster in KUBECONFIG={os.environ['KUBECONFIG']}")
        with _named_cluster(os.environ["KUBECONFIG"]) as cluster:
            yield cluster
    elif chosen == "local":
        progress("Starting a local Kubernetes node")
        with lifecycle.running_node(keep) as node:
            yield LocalCluster(node, disposable=True)
    else:
        progress("Starting a kind cluster")
        with kind.running_kind(keep) as cluster:
            yield cluster


def stop_kept_cluster() -> bool:
    """Say whether there was one."""
    return any([lifecycle.stop(lifecycle.kept_node()), kind.delete(kind.KEPT_NAME)])


def _obstacle(candidate: ClusterKind) -> str | None:
    return lifecycle.obstacle() if candidate == "local" else kind.obstacle()


@contextmanager
def _named_cluster(kubeconfig_variable: str) -> Iterator[Cluster]:
    """A kept cluster is recognised, so that it takes images without a registry."""
    path, node = Path(kubeconfig_variable).resolve(), lifecycle.kept_node()
    if path == node.kubeconfig and node.is_running():
        yield LocalCluster(node, disposable=False)
    elif path == kind.kubeconfig_of(kind.KEPT_NAME) and path.exists():
        yield kind.KindCluster(kind.KEPT_NAME, disposable=False)
    else:
        with foreign_cluster(kubeconfig_variable) as cluster:
            yield cluster
