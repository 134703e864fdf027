"""An operator under the chart's RBAC, whose every call passes a faulty proxy of its own."""

import http.client
from contextlib import closing, contextmanager, suppress

from integration.faulty_proxy import FaultyProxy
from integration.harness import OperatorProcess
from testbed.processes import free_ports
from testbed.waiting import wait_until

LEASE_SECONDS = 5


class ProxiedOperator(OperatorProcess):
    def __init__(self, plane, proxy, folder, name, flags):
        kubeconfig = plane.kubeconfig_for("ullage", "ullage").read_text()
        (folder / "kubeconfig").write_text(kubeconfig.replace(plane.url, proxy.url))
        self.proxy, self.name, self.image = proxy, name, f"ullage:{name}"
        (self._port,) = free_ports(1)
        own = [f"--pod-name={name}", f"--image={self.image}", f"--admin-port={self._port}"]
        own += ["--own-namespace=ullage", f"--lease-seconds={LEASE_SECONDS}"]
        super().__init__(folder / "kubeconfig", folder, *own, *flags)

    def send(self, signal):
        self._process.send_signal(signal)

    def is_running(self):
        return self._process.poll() is None

    def page(self, path):
        """The status and the text, or 0 while it does not listen."""
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=30)
        with closing(connection), suppress(ConnectionError):
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        return 0, ""

    def wait_for_role(self, *, leader):
        line = f"ullage_operator_leader {leader:d}.0"
        wait_until(f"{self.name} to show {line}", lambda: line in self.page("/metrics")[1])

    def writes(self):
        """Other than to the Lease."""
        return [c for c in self.proxy.calls if c.method != "GET" and "/leases" not in c.path]


@contextmanager
def proxied_operator(plane, folder, name, *flags):
    (folder / name).mkdir()
    with FaultyProxy(plane) as proxy:
        operator = ProxiedOperator(plane, proxy, folder / name, name, flags)
        operator.start()
        try:
            yield operator
        finally:
            operator.stop()
            print(operator.log())
