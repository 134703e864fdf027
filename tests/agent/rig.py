"""The real agent in its own process over the stand-in driver, and reports made without it."""

import json
import os
import re
import urllib.request

from gpu_suite.nvml_stand_in import StandInDriver
from service_process import ServiceProcess
from testbed.waiting import wait_until
from ullage.agent.owners import attributed
from ullage.api.gpu_report import Gpu, GpuMemory, GpuProcess, GpuReport, held_bytes
from ullage.api.units import GIB, MIB

UID = "0a1b2c3d-0000-4000-8000-00000000e1e1"
OTHER_UID = "0a1b2c3d-0000-4000-8000-000000000bad"


class Machine(ServiceProcess):
    """A driver's folder and a /proc, both of the test's own making."""

    def __init__(self, folder):
        super().__init__(folder / "agent.log")
        self.driver = StandInDriver(folder / "driver")
        self.proc = folder / "proc"
        self.proc.mkdir()

    def add_process(self, pid, name, pod_uid=None):
        folder = self.proc / str(pid)
        folder.mkdir()
        path = f"/../../pod{pod_uid}/{'c' * 64}" if pod_uid else "/../../../system.slice/x.service"
        (folder / "cgroup").write_text(f"0::{path}\n")
        (folder / "comm").write_text(f"{name}\n")

    def start(self, *flags):
        usual = ["agent", f"--proc={self.proc}", "--port=0", "--interval-seconds=0.02"]
        self.launch([*usual, *flags], os.environ | self.driver.environment)
        listening = wait_until(
            "the agent", lambda: re.search(r"on 127.0.0.1:(\d+)", self.log()), interval_seconds=0.05
        )
        self.port = int(listening[1])

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port}{path}", timeout=5) as reply:
            return reply.read().decode()

    def wait_for(self, what, holds):
        def probe():
            report = json.loads(self.get("/report"))
            return report if holds(report) else None

        return wait_until(what, probe, interval_seconds=0.02)

    def wait_for_state(self, state):
        return self.wait_for(state, lambda report: report["state"] == state)


def seen_gpu(*held, name="NVIDIA L4", total_mib=23034, reserved_mib=470, **fields):
    """As an agent would report it. Each of `held` is GiB and a pod's uid, "host" or "unknown"."""
    processes = [
        GpuProcess(
            pid=pid,
            name="python",
            owner=owner if owner in ("host", "unknown") else "pod",
            pod_uid=None if owner in ("host", "unknown") else owner,
            used_bytes=int(gib * GIB),
        )
        for pid, (gib, owner) in enumerate(held, start=1)
    ]
    used_bytes = held_bytes(processes)
    memory = GpuMemory(
        total_bytes=total_mib * MIB,
        reserved_bytes=reserved_mib and reserved_mib * MIB,
        used_bytes=used_bytes,
        free_bytes=(total_mib - (reserved_mib or 0)) * MIB - used_bytes,
        unattributed_bytes=used_bytes,
    )
    usual = {"index": 0, "state": "Ok", "name": name, "compute_capability": "8.9"}
    return Gpu(**usual | {"memory": attributed(memory, processes), "processes": processes} | fields)


def seen_report(*gpus, **fields):
    return GpuReport(state="Ok", gpus=list(gpus), **fields)


def unlabelled_node(name, resources=None, labels=None):
    allocatable = resources or {"nvidia.com/gpu": "1"}
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})}
    return {"metadata": metadata, "status": {"allocatable": allocatable}}
