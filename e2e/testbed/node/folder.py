"""What the host knows about one node: a folder in the cache."""

import fcntl
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class NodeFolder:
    path: Path

    @property
    def kubeconfig(self) -> Path:
        return self.path / "kubeconfig"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def cgroup_record(self) -> Path:
        return self.path / "cgroups.json"

    @property
    def supervisor_pid_file(self) -> Path:
        """Locked while the supervisor lives, so a recycled process id is never taken for it."""
        return self.path / "supervisor.pid"

    @property
    def namespace_pid_file(self) -> Path:
        return self.path / "namespaces.pid"

    @property
    def outage_request(self) -> Path:
        """While this file exists, the node keeps its API server stopped."""
        return self.path / "outage.requested"

    @property
    def outage_record(self) -> Path:
        """Exists from when the API server has stopped until it is back."""
        return self.path / "outage.begun"

    def is_running(self) -> bool:
        try:
            with self.supervisor_pid_file.open() as pid_file:
                fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def nsenter(self, namespace: str) -> list[str]:
        """The prefix that runs a command in the node's `mount` or `net` namespace."""
        return ["nsenter", f"--target={self.namespace_pid_file.read_text()}", f"--{namespace}"]
