"""A control plane with the chart's rights, and the operator as a process beside it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from scenario.install import REPOSITORY
from testbed.control_plane import ControlPlane, control_plane
from testbed.errors import TestbedError
from testbed.processes import dying_with_parent, free_ports, tail
from testbed.waiting import wait_until


@dataclass(frozen=True)
class Operator:
    process: subprocess.Popen[bytes]
    log: Path
    metrics_url: str

    def check(self) -> None:
        if self.process.poll() is not None:
            raise TestbedError(f"The operator ended:\n{tail(self.log.read_text(), 20)}")

    def memory_mb(self, figure: str = "VmRSS") -> float:
        """VmHWM is the peak."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(figure)) * 1024 / 1e6

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def installed() -> Iterator[tuple[ControlPlane, Operator]]:
    with (
        tempfile.TemporaryDirectory(prefix="ullage-scale-") as folder,
        control_plane(Path(folder), ["deployment", "replicaset"]) as plane,
    ):
        chart = REPOSITORY / "charts/ullage"
        plane.helm("install", "ullage", chart, "-n", "ullage", "--create-namespace")
        log = Path(folder) / "operator.log"
        command = [
            sys.executable,
            "-m",
            "ullage",
            "operator",
            "--image=x",
            "--own-namespace=ullage",
        ]
        (port,) = free_ports(1)
        command.append(f"--admin-port={port}")
        environment = os.environ | {"KUBECONFIG": str(plane.kubeconfig_for("ullage", "ullage"))}
        environment.pop("KUBERNETES_SERVICE_HOST", None)
        with (
            log.open("wb") as file,
            subprocess.Popen(dying_with_parent(command), env=environment, stderr=file) as process,
        ):
            try:
                wait_until("the operator to lead", lambda: "Leading" in log.read_text())
                yield plane, Operator(process, log, f"http://127.0.0.1:{port}/metrics")
            finally:
                process.kill()
