"""The local node as a cluster."""

import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed import relay
from testbed.backends.base import Cluster
from testbed.client import Manifest
from testbed.errors import TestbedError
from testbed.node.folder import NodeFolder
from testbed.node.images import build_image, ctr_command, import_command
from testbed.node.isolation import HIDDEN_FOLDERS
from testbed.processes import Daemons, run
from testbed.waiting import wait_until

_LISTEN_IN_SILENCE = """
import signal, socket
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
signal.pause()
"""


class LocalCluster(Cluster):
    kind = "local"

    def __init__(self, node: NodeFolder, disposable: bool) -> None:
        super().__init__(node.kubeconfig, disposable)
        self._node = node
        self._loaded: set[str] = set()

    def provide_image(self, name: str, context: Path) -> str:
        image = build_image(name, context)
        if image.reference not in self._loaded:
            run([*self._node.nsenter("mount"), *import_command(image)])
            self._loaded.add(image.reference)
        return image.reference

    @contextmanager
    def service_url(self, namespace: str, service: str, port: int = 80) -> Iterator[str]:
        # From the node's own network: kube-proxy still balances, and a load test does not pay
        # for four hops of port forwarding.
        target = [self._cluster_address(namespace, service, port), str(port)]
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            tempfile.TemporaryDirectory() as logs,
            Daemons(Path(logs)) as daemons,
        ):
            command = [sys.executable, "-I", relay.__file__, f"fd:{listener.fileno()}", *target]
            daemons.start(
                "relay", [*self._node.nsenter("net"), *command], pass_fds=[listener.fileno()]
            )
            daemons.wait_for("relay", lambda: "relaying" in daemons.log("relay"))
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"

    def retagged(self, image: str, suffix: str) -> str:
        """The same image under another tag, which Kubernetes takes for a new release."""
        self._ctr("images", "tag", "--force", image, image + suffix)
        return image + suffix

    def kill_container(self, pod: Manifest) -> None:
        """SIGKILL without warning, which no call to the API server gives."""
        (container,) = pod["status"]["containerStatuses"]
        identifier = container["containerID"].removeprefix("containerd://")
        self._ctr("tasks", "kill", "--all", "--signal=SIGKILL", identifier)

    @contextmanager
    def api_server_away(self) -> Iterator[None]:
        """Its process is killed, and started again after the block. The kubelet runs on."""
        request, record = self._node.outage_request, self._node.outage_record
        request.touch()
        try:
            wait_until("the API server to stop", record.exists)
            yield
        finally:
            request.unlink()
            wait_until("the API server to be back", lambda: not record.exists(), 180)

    @contextmanager
    def silent_port(self) -> Iterator[int]:
        """A port on the API server's loopback that takes connections and never answers."""
        with tempfile.TemporaryDirectory() as logs, Daemons(Path(logs)) as daemons:
            command = [sys.executable, "-I", "-c", _LISTEN_IN_SILENCE]
            daemons.start("listener", [*self._node.nsenter("net"), *command])
            yield int(daemons.wait_for("listener", lambda: daemons.log("listener").strip()))

    def _ctr(self, *args: str) -> None:
        run([*self._node.nsenter("mount"), *ctr_command(*args)])

    def _path_on_node(self, host_path: Path) -> Path:
        try:
            run([*self._node.nsenter("mount"), "test", "-d", host_path])
        except TestbedError:
            hidden = ", ".join(map(str, HIDDEN_FOLDERS))
            raise TestbedError(
                f"The local node cannot see {host_path}. Move it outside {hidden}."
            ) from None
        return host_path
