"""Which kind of cluster to use."""

from collections.abc import Callable, Mapping

from testbed.backends.base import ClusterKind
from testbed.errors import TestbedError

NAMES: dict[ClusterKind, str] = {"local": "The local node", "kind": "kind"}


def choose_cluster(
    environment: Mapping[str, str],
    use_kubeconfig: bool,
    obstacle: Callable[[ClusterKind], str | None],
) -> ClusterKind:
    """`obstacle` says why a kind cannot run here; it is asked no more than is needed."""
    forced = environment.get("ULLAGE_CLUSTER")
    if forced and forced not in NAMES:
        raise TestbedError(f"ULLAGE_CLUSTER is {forced!r}. Set it to local or kind, or unset it.")
    if not forced and use_kubeconfig and environment.get("KUBECONFIG"):
        return "foreign"
    lines = ["No Kubernetes cluster can be started here."]
    for kind in [kind for kind in NAMES if not forced or kind == forced]:
        if (reason := obstacle(kind)) is None:
            return kind
        lines.append(f"  {NAMES[kind]} cannot run: {reason}.")
    if forced:
        lines.append(f"  ULLAGE_CLUSTER={forced} rules out the other kind of cluster.")
    lines.append(
        "Sizing needs no cluster: try `ullage plan Qwen/Qwen3-8B --gpu L4 --context 8192`."
    )
    raise TestbedError("\n".join(lines))
