"""The local node as a cluster."""

import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from testbed import relay
from testbed.backends.base import Cluster
from testbed.errors import TestbedError
from testbed.node.folder import NodeFolder
from testbed.node.images import build_image, import_command
from testbed.node.isolation import HIDDEN_FOLDERS
from testbed.processes import Daemons, run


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

    def _path_on_node(self, host_path: Path) -> Path:
        try:
            run([*self._node.nsenter("mount"), "test", "-d", host_path])
        except TestbedError:
            hidden = ", ".join(map(str, HIDDEN_FOLDERS))
            raise TestbedError(
                f"The local node cannot see {host_path}. Move it outside {hidden}."
            ) from None
        return host_path
