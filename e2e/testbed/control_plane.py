"""A real etcd and kube-apiserver, with chosen controllers. Needs no privilege."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from testbed.api_client import ApiClient
from testbed.credentials import Credentials
from testbed.processes import Daemons, free_ports
from testbed.tools import tool

SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"


class ControlPlane(ApiClient):
    def __init__(self, folder: Path, address: str, port: int) -> None:
        url = f"https://{address}:{port}"
        keys = Credentials.create(folder / "pki", ["127.0.0.1", address, API_SERVICE_ADDRESS])
        super().__init__(keys.write_kubeconfig(folder / "admin.kubeconfig", url), url, keys)
        self._folder = folder

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """A kubeconfig with no more rights than an existing service account has."""
        token = self.kubectl("create", "token", service_account, "-n", namespace, "--duration=24h")
        path = self._folder / f"{namespace}.{service_account}.kubeconfig"
        return self.credentials.write_kubeconfig(path, self.url, token.strip())


@contextmanager
def control_plane(
    workdir: Path, controllers: Sequence[str] = (), api_flags: Sequence[str] = ()
) -> Iterator[ControlPlane]:
    """An empty cluster without nodes on loopback, with its logs under `workdir`.

    `controllers` are kube-controller-manager's names, such as `deployment`, `replicaset`, `job`,
    `garbagecollector`, `serviceaccount`, `namespace` and `horizontalpodautoscaling`. Pods need no
    service account here, since nothing may be running that would make the default one.
    """
    workdir.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="control-plane-", dir=workdir.resolve()))
    flags = ["--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount"]
    with Daemons(folder / "logs") as daemons:
        plane = start_api_server(daemons, folder, "127.0.0.1", [*flags, *api_flags])
        if controllers:
            start_controllers(daemons, plane, controllers)
        yield plane


def start_api_server(
    daemons: Daemons, folder: Path, address: str, extra_flags: Sequence[str]
) -> ControlPlane:
    # Installed first, so that the ports are not left free for others to take meanwhile.
    etcd, api_server, _ = map(tool, ["etcd", "kube-apiserver", "openssl"])
    etcd_port, peer_port, api_port = free_ports(3)
    etcd_url, peer_url = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
    daemons.start(
        "etcd",
        [
            etcd,
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
            "--logger=zap",
        ],
        env={"ETCD_UNSUPPORTED_ARCH": "arm64"},
    )
    plane = ControlPlane(folder, address, api_port)
    credentials = plane.credentials
    daemons.start(
        "kube-apiserver",
        [
            api_server,
            f"--etcd-servers={etcd_url}",
            f"--bind-address={address}",
            f"--advertise-address={address}",
            f"--secure-port={api_port}",
            f"--tls-cert-file={credentials.certificate}",
            f"--tls-private-key-file={credentials.key}",
            f"--token-auth-file={credentials.token_file}",
            "--authorization-mode=RBAC",
            # Both need watch progress requests, which this etcd is too old for.
            "--feature-gates=WatchList=false,SizeBasedListCostEstimate=false",
            # Off by default, but on in OpenShift: owner references then need rights of their own.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
            f"--service-account-key-file={credentials.certificate}",
            f"--service-account-signing-key-file={credentials.key}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            f"--kubelet-client-certificate={credentials.certificate}",
            f"--kubelet-client-key={credentials.key}",
            "--kubelet-preferred-address-types=InternalIP",
            *extra_flags,
        ],
    )
    daemons.wait_for(
        "kube-apiserver",
        lambda: plane.answers("/readyz") and plane.answers("/api/v1/namespaces/default"),
    )
    return plane


def start_controllers(daemons: Daemons, plane: ControlPlane, controllers: Sequence[str]) -> None:
    name = "kube-controller-manager"
    daemons.start(
        name,
        [
            tool(name),
            f"--kubeconfig={plane.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            f"--root-ca-file={plane.credentials.authority}",
            f"--service-account-private-key-file={plane.credentials.key}",
            f"--flex-volume-plugin-dir={plane.kubeconfig.parent / 'volume-plugins'}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            "--horizontal-pod-autoscaler-sync-period=1s",
            "--pvclaimbinder-sync-period=1s",
            "--node-monitor-period=1s",
        ],
    )
    # It serves no port here, so its log is the only sign that it accepted the names.
    daemons.wait_for(name, lambda: "Started controller" in daemons.log(name))
