"""The configuration of the node's programs. Paths and addresses are those inside the node."""

from pathlib import Path

from testbed.client import Manifest
from testbed.control_plane import ControlPlane

NODE_NAME = "ullage-node"
NODE_ADDRESS = "10.244.0.1"
POD_RANGE = "10.244.0.0/24"
BRIDGE = "cni0"
STATE = Path("/var/lib/ullage-node")  # in memory, and gone with the node
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"


def containerd(sandbox_image: str, cni_programs: Path, runc: Path) -> str:
    return f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox_image}"
restrict_oom_score_adj = true
disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{cni_programs}"
conf_dir = "{STATE}/cni"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{runc}" }}
"""


def pod_network() -> Manifest:
    bridge = {
        "type": "bridge",
        "bridge": BRIDGE,
        "isDefaultGateway": True,
        "hairpinMode": True,
        "ipam": {"type": "host-local", "subnet": POD_RANGE, "gateway": NODE_ADDRESS},
    }
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}


def kubelet(plane: ControlPlane) -> Manifest:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "tlsCertFile": str(plane.credentials.certificate),
        "tlsPrivateKeyFile": str(plane.credentials.key),
        "authentication": {
            "x509": {"clientCAFile": str(plane.credentials.authority)},
            "webhook": {"enabled": False},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [NODE_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        # A guest on this machine: it neither manages the host nor judges its disks and swap.
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "0%"},
        "volumePluginDir": str(STATE / "volume-plugins"),
        # Quicker than the defaults, to show changed ConfigMaps and node status sooner.
        "syncFrequency": "10s",
        "nodeStatusUpdateFrequency": "4s",
    }


def kube_proxy(plane: ControlPlane) -> Manifest:
    return {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig)},
        "mode": "nftables",
        "clusterCIDR": POD_RANGE,
        # Masquerading brings replies back through the node on kernels without br_netfilter.
        "nftables": {"masqueradeAll": True, "minSyncPeriod": "100ms"},
        "oomScoreAdj": 0,
        # Zero leaves the host's connection tracking alone.
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
    }


def coredns(plane: ControlPlane) -> str:
    return f"""
.:53 {{
    bind {NODE_ADDRESS}
    errors
    ready 127.0.0.1:8181
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig "{plane.kubeconfig}" ullage-testbed
        pods insecure
    }}
}}
"""
