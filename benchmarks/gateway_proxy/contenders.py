"""The upstream and each proxy as a process of its own, on loopback."""

import ctypes
import os
import re
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from testbed.cache import cached_folder
from testbed.processes import Command, Daemons, free_ports, run

DIRECT, BARE, GATEWAY, ROUTER = "direct", "bare", "gateway", "vllm-router"
PROXIES = (BARE, GATEWAY, ROUTER)
ROUTER_VERSION = "0.1.17"

_HOST = "127.0.0.1"


@dataclass(frozen=True)
class Contender:
    name: str
    port: int
    pid: int

    def cpu_seconds(self) -> float:
        """User and system time of all its threads. /proc would round it to 10 ms."""
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise OSError(error, f"{self.name}: {os.strerror(error)}")
        return time.clock_gettime(clock.value)

    def peak_rss_bytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) * 1024


def ensure_router() -> Path:
    def install(folder: Path) -> None:
        uv = find_uv_bin()
        run([uv, "venv", "--python", sys.executable, folder])
        run([uv, "pip", "install", "--python", folder, f"vllm-router=={ROUTER_VERSION}"])

    return cached_folder(f"vllm-router/{ROUTER_VERSION}", install) / "bin" / "vllm-router"


class _Stage(Daemons):
    def launch(self, name: str, command: Command, port: int, ready_path: str) -> Contender:
        paths = [str(Path(__file__).parents[1]), *os.environ.get("PYTHONPATH", "").split(":")]
        # A proxy from the environment would take the router's requests off loopback.
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        self.start(name, command, {**environment, "PYTHONPATH": ":".join(filter(None, paths))})
        self.wait_for(name, partial(_answers, f"http://{_HOST}:{port}{ready_path}"), 30)
        return Contender(name, port, self._processes[name].pid)


@contextmanager
def running(
    proxies: Sequence[str], step_seconds: float
) -> Iterator[tuple[Contender, list[Contender]]]:
    """A fresh upstream, and fresh proxies in front of it."""
    upstream_port, spare_port, *ports = free_ports(2 + len(proxies))
    url = f"http://{_HOST}:{upstream_port}"
    with tempfile.TemporaryDirectory() as logs, _Stage(Path(logs)) as stage:
        command = _module("gateway_proxy.upstream", upstream_port, step_seconds)
        upstream = stage.launch(DIRECT, command, upstream_port, "/health")
        started = [
            stage.launch(name, _command(name, port, spare_port, url), port, _ready_path(name))
            for name, port in zip(proxies, ports, strict=True)
        ]
        yield upstream, started
        stage.check()


def _command(name: str, port: int, spare_port: int, upstream_url: str) -> Command:
    address = (f"--host={_HOST}", f"--port={port}")
    if name == BARE:
        return _module("gateway_proxy.bare", port, upstream_url)
    if name == GATEWAY:
        return _module("ullage", "gateway", f"--upstream={upstream_url}", *address)
    return [
        ensure_router(),
        *address,
        f"--worker-urls={upstream_url}",
        f"--prometheus-host={_HOST}",
        f"--prometheus-port={spare_port}",
        "--worker-startup-check-interval=1",
        # Its cheapest settings: the default policy keeps a tree of prompts, and logs each request.
        "--policy=round_robin",
        "--log-level=error",
    ]


def _ready_path(name: str) -> str:
    return "/ready" if name == GATEWAY else "/health"


def _module(name: str, *arguments: object) -> Command:
    return [sys.executable, "-m", name, *map(str, arguments)]


def _answers(url: str) -> bool:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False
